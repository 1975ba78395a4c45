-- A caught error must leave closures attached to their variables.
local n = 1
local function get() return n end
pcall(error, "x"); n = 2; print(get())
pcall(function() local t; return t.x end); n = 3; print(get())
xpcall(function() error("y") end, function(e) return e end); n = 4; print(get())
pcall(function() n = 5; pcall(error); n = n + 1; error() end); print(n, get())
local escaped
xpcall(function() local kept = "kept"; escaped = function() return kept end; error("z") end, tostring)
print(select("#", 1, 2, 3, 4, 5, 6), escaped())

print(pcall(function(...) return ... end, 1, nil, 3))
print(pcall(function() end))
print(pcall(error))
print(pcall(error, "100%d"))
print(pcall(function() error("plain", 0) end))
print(pcall(function() error("here 5%") end))
local function blame() error("caller", 2) end
print(pcall(function()
  blame()
end))
print(select(2, pcall(error, {code = 7})).code)
print(pcall(function() assert(false, "50%s") end))
print(pcall(function() assert(nil) end))
print(assert(1, 2, 3))
print(xpcall(function() return 1, 2 end, print))
print(xpcall(function() error("e", 0) end, function(e) return e .. "!", "spare" end))
print(pcall(pcall, error, "inner"))
print(pcall(setmetatable({}, {__call = function(_, x) return x end}), 5))

local function forever() return 1 + forever() end
local function depth(left) return left == 0 and 0 or 1 + depth(left - 1) end
local function tail(left) if left == 0 then return "done" end return tail(left - 1) end
print(depth(10000), tail(50000))
for _, wrong in ipairs{
  forever, function() return nil .. "x" end, function() return {} .. "x" end, function() return #5 end,
  function() return 1 < "2" end, function() return "x" + 1 end, function() return -{} end, function() local f; f() end,
  function() ({})[nil] = 1 end, function() for _ = "x", 2 do end end, function() return ipairs(nil) end,
  function() return setmetatable("s", {}) end, function() return ("x"):bad() end, function() return tostring() end,
} do
  local ok, message = pcall(wrong)
  print(ok, message:match("^[^:]*:%d+:"))
end
print(loadstring("return 1 +") == nil, loadstring("return 1e") == nil, loadstring("goto x") == nil, loadstring("return ...")(1, 2))

-- Coroutines
local co = coroutine.create(function(a) local b = coroutine.yield(a + 1); error("in " .. b, 0) end)
print(coroutine.resume(co, 1)); print(coroutine.status(co)); print(coroutine.resume(co, "x")); print(coroutine.status(co))
for i, square in coroutine.wrap(function() for i = 1, 3 do coroutine.yield(i, i * i) end end) do print(i, square) end
print(pcall(coroutine.wrap(function() error({}) end)) == false); n = 9; print(get())
print(coroutine.wrap(function() return pcall(error, "caught") end)())
print(coroutine.wrap(function(...) return coroutine.yield(...) end)(1, 2))
local padded = coroutine.wrap(function() while true do local a, b = coroutine.yield(); local c = coroutine.yield(a, b); print(c, (coroutine.yield())) end end)
padded(); print(padded(1)); print(padded()); padded(2, 3); print(padded())
print(coroutine.wrap(function() return coroutine.wrap(function() coroutine.yield("inner") end)(), "outer" end)())
