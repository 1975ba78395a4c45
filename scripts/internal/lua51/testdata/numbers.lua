for _, n in ipairs{0, 1, -1, 0.1, 1/3, 0.1 + 0.2, 1e14, 1e15, 123456789012345678, 2^31, 2^53, 2^63, 1e100, 1e-5, 1e-4, 99.5,
  1e21, -1.5e-7, 100 * 1.1, 1/0, -1/0, math.huge, math.pi, 0x10, 0XfF, 010, 0010, 3e0, .5, 5., 1E2} do
  print(n, tostring(n), n .. "", table.concat({n}), ("%s"):format(n), string.len(n))
end
for _, s in ipairs{"1e3", "1E+2", " 12 ", "\t1\r\n", "0x1F", "-0x10", "010", "08", "1_0", "0b1", "0o7", "", " ", "1 2", "1e", ".", ".5",
  "5.", "+3", "--3", "12px", "1e999", "0x", "0x1p4", "99999999999999999999", "1,5"} do
  print(s, tonumber(s), select(2, pcall(function() return s + 0 end)) == tonumber(s))
end
print(tonumber("ff", 16), tonumber("0x7f00aa", 16), tonumber("ffffffffffffffff", 16), tonumber("Z", 36), tonumber("102", 2))
print(tonumber(11, 2), tonumber("1.5", 10), tonumber(nil), tonumber({}), tonumber("7", "8"))
print("10" * "2", "3" - 1, 7 / "2", "7" % "4", "2" ^ 3, -"010", 10 .. 20)
print(5 % 3, -5 % 3, 5 % -3, 5.5 % 2, 7 / 2, 2 ^ 0.5, 2 ^ -1, -2 ^ 2, 10 ^ 15)
print(math.floor(-1.5), math.ceil(1.2), math.floor("3.7"), math.max(1, "010", 3), math.min(2), math.abs(-3), math.sqrt(2))
print(math.fmod(-5, 3), math.mod(-5, 3), math.modf(-3.25))
print(math.floor(math.log10(1000)), math.log10(1e15) == 15, math.log10(2), math.log(10), math.exp(1), math.pow(2, 10))
math.randomseed(3)
local seen = {}
for _ = 1, 200 do seen[math.random(3)], seen[math.random(5, 6)] = true, math.random() < 1 end
print(seen[0], seen[1], seen[2], seen[3], seen[4], seen[5], seen[6], seen[7], (pcall(math.random, 0)))

for _, flags in ipairs{"", "-", "0", "+", " ", "#", "+0", "-0", "#0"} do
  for _, size in ipairs{"", "8", ".0", ".3", "12.4", "."} do
    for verb in ("diuoxXeEfgG"):gmatch(".") do
      local line = {}
      for i, n in ipairs{0, 1, -1, 2.5, 3.99, -0.4, 255, 1234567, 0.00001234, 100000, 2^40, "12"} do
        line[i] = ("%" .. flags .. size .. verb):format(n)
      end
      print(flags .. size .. verb, table.concat(line, "|"))
    end
  end
end
print(("%5.1f%% %f %5g %E %x"):format(99.95, 1/0, -1/0, 1/0, 2^63))
