-- Report the threads whose stack never changed, with those that wait for a lock first.

--[[ shared/waits.lua ]]

local processes, threads, latest = {}, {}, 0

function stack(s)
  local pid, tid = s.pid, s.tid
  if tid == 0 then return s end
  processes[pid] = processes[pid] or {}
  local thread = processes[pid][tid]
  if not thread then
    thread = { s = s, key = table.concat(s, "\n"), samples = 0, running = 0 }
    processes[pid][tid], threads[#threads + 1] = thread, thread
  elseif thread.key and thread.key ~= table.concat(s, "\n") then
    thread.s, thread.key = nil, nil
  end
  thread.samples, thread.last = thread.samples + s.count, s.time
  if s.running then thread.running = thread.running + s.count end
  if thread.last > latest then latest = thread.last end
  return s
end

local STATES = { "waiting for a lock", "on a CPU", "blocked or busy", "idle" }
local WIDEST_COLUMN = 56

local function stateOf(thread)
  local doing = activity(thread.s)
  if doing == "lock" then return 1 end
  if thread.running > thread.samples / 2 then return 2 end
  return doing == "work" and 3 or 4
end

-- A thread that ended well before the run did was not stuck.
local function isStuck(thread)
  return thread.key and thread.samples > 1 and thread.last >= 0.9 * latest
end

-- describe returns a stack as pmprof dump shows it: root first, with each frame's place.
local function describe(s)
  local width, lines = 0, {}
  for _, label in ipairs(s) do
    if #label <= WIDEST_COLUMN then width = math.max(width, #label) end
  end
  for i, f in ipairs(s.frames) do
    local place = f.line > 0 and ("%s:%d"):format(f.file:match("[^/]*$"), f.line) or ""
    lines[i] = "    " .. s[i]
    if not s[i]:find(place, 1, true) then lines[i] = lines[i] .. (" "):rep(width - #s[i]) .. "  " .. place end
  end
  return table.concat(lines, "\n")
end

local function groupStuck()
  local groups, byKey, count = {}, {}, 0
  for _, thread in ipairs(threads) do
    if isStuck(thread) then
      local s, state = thread.s, stateOf(thread)
      local text = describe(s)
      local key = state .. text
      if not byKey[key] then
        byKey[key] = { text = text, state = state }
        groups[#groups + 1] = byKey[key]
      end
      table.insert(byKey[key], s.thread ~= "" and ("%s (%d)"):format(s.thread, s.tid) or tostring(s.tid))
      count = count + 1
    end
  end
  table.sort(groups, function(a, b)
    if a.state ~= b.state then return a.state < b.state end
    if #a ~= #b then return #a > #b end
    return a.text < b.text
  end)
  return groups, count
end

local function plural(n) return n == 1 and "1 thread" or n .. " threads" end

function report(_, run)
  local most = 0
  for _, thread in ipairs(threads) do most = math.max(most, thread.samples) end
  if most < 2 then
    return print("Cannot tell: that takes at least two samples of a thread, with its id.")
  end
  local groups, count = groupStuck()
  local span = run.seconds > 0 and (" over %.1f s"):format(run.seconds) or ""
  print(("%d of %s kept the same stack in %d rounds%s."):format(count, plural(#threads), most, span))
  for _, group in ipairs(groups) do
    print(("\n%s, %s: %s"):format(plural(#group), STATES[group.state], table.concat(group, ", ")))
    print(group.text)
  end
end
