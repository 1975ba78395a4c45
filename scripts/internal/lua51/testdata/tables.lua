local byTid = {}
for _, tid in ipairs{4000000, 4194303, 70000, 2^31, 600} do byTid[tid] = (byTid[tid] or 0) + tid end
local tids = {}
for tid, sum in pairs(byTid) do tids[#tids + 1] = tid .. "=" .. sum end
table.sort(tids); print(#byTid, table.maxn(byTid), table.concat(tids, " "))
local small = {}; small[17], small[18] = true, true; print(#small, #{nil, 2, 3, 4, 5}, #{nil, nil, 3})

for _, size in ipairs{0, 1, 510, 511, 512, 513, 2600, 20000} do
  local t, sum, visited, ordered = {}, 0, 0, true
  for i = 1, size do if i % 2 == 0 then t[#t + 1] = i else table.insert(t, i) end end
  for _, v in ipairs(t) do sum = sum + v end
  for k in pairs(t) do visited = visited + 1; ordered = ordered and k == visited end
  print(#t, table.getn(t), sum, visited, ordered, #table.concat(t, ","), select("#", unpack(t, 1, math.min(size, 7000))))
  table.insert(t, 1, 0); print(#t, t[1], t[#t], table.remove(t, 1), table.remove(t), #t)
  table.sort(t, function(a, b) return a > b end); print(t[1], t[#t])
  while #t > 3 do t[#t] = nil end
  table.sort(t); print(unpack(t))
  for k in pairs(t) do t[k] = nil end
  print(next(t), #t)
end

local t = {1, 2, 3}
print(table.remove(t, 7)); print(table.remove(t, 0)); print(table.remove({})); print(table.remove(t, nil), #t)
table.insert(t, "2", "x"); table.insert(t, nil); print(#t, unpack(t))
print((pcall(table.insert, t)), (pcall(table.insert, t, 1, 2, 3)), (pcall(table.concat, {{}})), (pcall(table.concat, {1}, "", 1, 2)))
print(table.concat({1, 2.5, "x"}, ", "), table.concat({1, 2, 3}, "-", 2), table.concat({1, 2, 3}, 0, 2, 3), table.concat({1}, "", 2, 1))
local mixed, count = {[0] = 1, [-1] = 1, [1.5] = 1, 1, x = 1, [true] = 1}, 0
for _, v in pairs(mixed) do count = count + v end
print(count, mixed[1.0], mixed["1"], #{n = 1}, #{1, nil, 3}, #{nil}, #{1, 2, nil})
for i, v in ipairs{1, 2, nil, 4} do print(i, v) end

-- Equal items end up in the same order.
local seed = 1
for _, size in ipairs{2, 3, 4, 5, 9, 13, 40, 700} do
  local rows, names = {}, {}
  for i = 1, size do seed = seed * 75 % 65537; rows[i] = {name = i, count = seed % 4} end
  table.sort(rows, function(a, b) return a.count > b.count end)
  for i, row in ipairs(rows) do names[i] = row.name end
  print(table.concat(names, " "))
end
local words = {"b", "B", "a10", "a9", ""}
table.sort(words, nil); print(unpack(words))
print((pcall(table.sort, {1, "x", 2})), (pcall(table.sort, {1, 1, 1, 1, 1}, function(a, b) return a <= b end)))
