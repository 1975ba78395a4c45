-- Fold recursion: a call, or a cycle of calls, that repeats is shown once.
pure = true

local LONGEST_CYCLE = 16

-- endsTwice says whether the first n labels end in the same cycle twice.
local function endsTwice(labels, n, cycle)
  for i = n, n - cycle + 1, -1 do
    if labels[i] ~= labels[i - cycle] then return false end
  end
  return true
end

function stack(s)
  local kept, n = {}, 0
  for _, label in ipairs(s) do
    n = n + 1
    kept[n] = label
    for cycle = 1, math.min(LONGEST_CYCLE, n / 2) do
      if kept[n - cycle] == label and endsTwice(kept, n, cycle) then
        for _ = 1, cycle do kept[n], n = nil, n - 1 end
        break
      end
    end
  end
  return kept
end
