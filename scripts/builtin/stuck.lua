-- Report the threads whose stack never changed, with those that wait for a lock first.

-- A timed wait wakes now and then, so a few of a stuck thread's samples may show another stack.
local STEADY_SHARE = 0.98
-- So many of a thread's stacks are counted. One that has more is hardly stuck.
local MOST_STACKS = 16

local processes, threads, latest = {}, {}, 0

local function threadOf(s)
  processes[s.pid] = processes[s.pid] or {}
  local thread = processes[s.pid][s.tid]
  if not thread then
    thread = { places = {}, distinct = 0, samples = 0 }
    processes[s.pid][s.tid] = thread
    table.insert(threads, thread)
  end
  return thread
end

-- addSample adds a sample to its place: the samples of one thread that have the same labels.
local function addSample(thread, s)
  local key = table.concat(s, "\n")
  local place = thread.places[key]
  if not place then
    if thread.distinct == MOST_STACKS then return end
    place = { s = s, samples = 0, running = 0 }
    thread.places[key] = place
    thread.distinct = thread.distinct + 1
  end
  place.samples = place.samples + s.count
  if s.running then
    place.running = place.running + s.count
  elseif place.s.running then
    place.s = s -- a sleeping sample tells what the thread waits for
  end
  if not thread.usual or place.samples > thread.usual.samples then thread.usual = place end
end

function stack(s)
  if s.tid == 0 then return s end
  local thread = threadOf(s)
  addSample(thread, s)
  thread.samples = thread.samples + s.count
  thread.last = s.time
  latest = math.max(latest, thread.last)
  return s
end

local STATES = { "waiting for a lock", "on a CPU", "blocked or busy", "idle" }
local WIDEST_COLUMN = 56

local function stateOf(place)
  if place.s.class == "locked" then return 1 end
  if place.running > place.samples / 2 then return 2 end
  return place.s.idle and 4 or 3
end

-- A thread that ended well before the run did was not stuck.
local function isStuck(thread)
  return thread.samples > 1 and thread.usual.samples >= STEADY_SHARE * thread.samples and thread.last >= 0.9 * latest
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
      local s, state = thread.usual.s, stateOf(thread.usual)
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
