print(("%s|%10s|%-10s|%.2s|%5s|%c%c|%%|%5c"):format("a", "right", "left", "cut", "é", 65, 200, 66))
print(("%q"):format('a "b"\n\\ \r \0 \t é'), ("%s %s"):format(1, 2.5), ("no directive"):format(1, 2))
for _, wrong in ipairs{{"%d"}, {"%d", "x"}, {"%s"}, {"%s", {}}, {"%y", 1}, {"%", 1}, {"%100d", 1}, {"%.100f", 1}, {"%v", 1}} do
  print(wrong[1], (pcall(string.format, unpack(wrong))))
end
local s = "Hello, wörld\255"
print(s:upper(), s:lower(), s:reverse(), s:len(), #s, ("ab"):rep(3), ("x"):rep(0), ("x"):rep(-1), ("x"):rep("2"), ("x"):rep(2.9))
print(string.char(), string.char(72, 255), (pcall(string.char, 256)), string.upper(12), string.rep(1, 2))
for _, i in ipairs{-100, -3, -1, 0, 1, 2, 5, 6, 100} do
  print(i, ("hello"):sub(i), ("hello"):find("l", i), ("hello"):find("", i), ("hello"):match(".?", i), ("hello"):byte(i))
  for _, j in ipairs{-100, -2, 0, 1, 3, 100} do print(("hello"):sub(i, j), ("hello"):byte(i, j)) end
end
print(("a.b"):find(".", 1, true)); print(("a+b"):find("+", 1, true)); print(("f(x)"):find(")"))

local function all(text, pattern)
  local found = {}
  for a, b in text:gmatch(pattern) do found[#found + 1] = a .. "/" .. tostring(b) end
  return table.concat(found, " ")
end
for _, text in ipairs{"", "THE (quick) fox", "std::map<int, a<b>>::find(x) const", "k1=v1, k2=v2", " a-b]c^ ", "aaa", "é\t0x1F"} do
  for _, pattern in ipairs{"", ".", "a*", "a-", "a+", "a?", "^a", "a$", "^$", "%f[%w]%w+", "%f[%W]", "%f[%z]", "%b()", "%b<>", "(%w+)=(%w+)",
    "()a()", "^%s*(.-)%s*$", "[%a_][%w_]*", "[^:]+$", "[]]", "[^]]+", "[a-]", "[%]^]", "[a-c%d]+", "(a)%1", "((a)(a))", "%u%l*", "%p", "%c",
    "%x+", "%S+", "%A", "$a", "a^", "%.", "(.-)::", "[\128-\255]+", "*"} do
    print(text, pattern, all(text, pattern), text:find(pattern))
    print(text:match(pattern)); print(text:gsub(pattern, "<%0%1>")); print(text:gsub(pattern, "-", 2))
  end
end
print(("a b c"):gsub("%a", {a = 1, b = false})); print(("a b"):gsub("%a", function(c) return c == "a" and 1.5 or nil end))
print(("k=v"):gsub("(%w)=(%w)", "%2%%%1%.")); print(("x"):gsub("x", 7)); print(("abc"):gsub("b", "x", 0))
print(("ab"):gsub(".", function(c) return (c:gsub(".", "%0%0")) end))
for _, wrong in ipairs{"(", "a)", "%", "[a", "[", "[^", "[%", "%b", "%f", "%fa", "%1", "(a%1)", "%0"} do print(wrong, (pcall(string.match, "a", wrong))) end
print((pcall(string.gsub, "a", "a", "%2")), (pcall(string.gsub, "a", "a", {a = {}})), (pcall(string.gsub, "a", "a")))
function string.shout(text) return text:upper() .. "!" end
print(("own"):shout(), #("x"):rep(1e6):gsub("x", "yy"), #("x"):rep(1e6):match("^(.-)$"))
