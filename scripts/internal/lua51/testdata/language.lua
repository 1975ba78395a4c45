-- Assignment
local a, b = 1, 2; a, b = b, a; print(a, b)
local c = 3; a, b, c = b, c, a; print(a, b, c)
a, b = b, a + b; print(a, b)
local t = {1, 2, 3}; t[1], t[3] = t[3], t[1]; print(unpack(t))
local i = 1; i, t[i] = i + 1, 20; print(i, unpack(t))
t[i], i = 30, 3; print(i, unpack(t))
G1, G2 = 1, 2; G1, G2 = G2, G1; print(G1, G2)
a, b, c = (function() return 1, 2 end)(); print(a, b, c)
a, b = 1; print(a, b)
a = 1, print("spare"); print(a)
a, a = 1, 2; print(a)
local node, previous = {next = {next = {}}}, nil
while node do node.next, previous, node = previous, node, node.next end
print(previous.next.next.next)
local function trim(s) s = s:gsub("^%s+", ""); s = string.upper(s); return s end
print(trim("  x"))
local function last(x, y) y = math.max(x, y); y = {y, x}; return y[1] end
print(last(1, 5))
a = 5; a = (t.none or t[1]) and a; print(a)
a = 5; a = t.none and 1 or a; print(a)

-- Scope
local function wrapped() return "inner" end
local wrapped = function() return "outer " .. wrapped() end
print(wrapped())
local function factorial(n) return n < 2 and 1 or n * factorial(n - 1) end
print(factorial(10), factorial(20))
do local a = a + 1; print(a) end
arg = "a global"; print((function(...) return select("#", ...) end)(1, 2), arg)

-- Closures in loops
local fs = {}
for n = 1, 3 do fs[#fs + 1] = function() n = n + 1; return n end end
for _, v in ipairs{"x", "y"} do fs[#fs + 1] = function() return v end end
i = 0; while i < 2 do i = i + 1; local j = i; fs[#fs + 1] = function() return j end end
i = 0; repeat i = i + 1; local j = i * 10; fs[#fs + 1] = function() return j end until j >= 20
for n = 1, 3 do if n == 2 then local kept = n * 7; fs[#fs + 1] = function() return kept end; break end end
local u1, u2, u3, u4, u5, u6, u7 = "u", "u", "u", "u", "u", "u", "u"
for _, f in ipairs(fs) do print(f(), f()) end

-- Loops
for k, v in next, {10} do print(k, v) end
for k in next, {10, 20}, 1 do print(k) end
for _ in pairs{1, 2} do break end
while true do break end
while false do end
repeat break until false
for n = "1", "2" do print(n, type(n)) end
for n = 1, 0.5, -0.25 do print(n) end
for n = 1, 2 do local copy = n; n = 10; print(copy) end

-- Varargs
local function count(...) return select("#", ...), ... end
print(count()); print(count(nil, nil)); print((count(1, 2)))
print(count(count(1), count(2)))
print(select(-1, 1, 2, 3), select("2", "a", "b"), select(4, 1))
local function first(...) local x; x = ...; local y, z = (...); return x, y, z, #{...}, #{..., "end"}, "<" .. ... end
print(first(7, 8, 9))
print(unpack({1, nil, 3}, 1, 3)); print(unpack({}, 0, 1)); print(unpack({[0] = "zero"}, 0, 0))

-- Constructors
local function three() return 1, 2, 3 end
print(#{three(), three()}, #{(three())}, #{"a", "b", key = three()})
for _, size in ipairs{49, 50, 51, 100, 600, 2000} do
  local items = ("7,"):rep(size)
  local open, keyed = loadstring("return {" .. items .. "...}, {" .. items .. "x = 1, y = {2}}")(8, 9)
  print(#open, open[1], open[size], open[size + 1], #keyed, keyed[1], keyed[2], keyed.y[1])
end

-- Metatables
local V = {}
V.__index = V
V.__add = function(x, y) return "add " .. type(x) .. type(y) end
V.__concat = function(x, y) return "(" .. type(x) .. "+" .. (type(y) == "table" and "table" or y) .. ")" end
V.__eq = function() return true end
V.__lt = function() return true end
V.__len = function() return 99 end
V.__call = function(_, x) return x end
V.__unm = function() return "minus" end
V.__tostring = function() return "a V" end
function V:name() return "method" end
local v, w = setmetatable({1}, V), setmetatable({}, V)
print(v + 1, "1" + v, "a" .. v, v .. "b" .. 1, "a" .. "b" .. v, v == w, v ~= w, v < w, v <= w, #v, v(4), -v, v, v:name())
local counts = setmetatable({}, {__index = function() return 0 end})
counts.x = counts.x + 1; print(counts.x, rawget(counts, "y"), rawset(counts, "z", 2).z)
local function sandboxed() return hidden end
print(setfenv(sandboxed, {hidden = "env"})())
print("a" .. (t.none and "b" .. "c" or "d" .. "e") .. ("f" .. "g"), ("a" .. "b") .. "c")
print([[
long]], [==[]]]==], "\65\t\"\
", #"\0a") --[[ comment ]] print("a" < "B", "a" < "ab", "" < "a", 1 == "1")
