-- Count each waiter's time under the stack of the thread that holds it up.
pure = true

-- lastOf follows the owners from a waiter, to a thread that waits for nobody who was sampled.
local function lastOf(s)
  local seen = { [s.tid] = true }
  while s.holder and not s.wait.deadlocked and not seen[s.holder.tid] do
    s = s.holder
    seen[s.tid] = true
  end
  return s
end

function stack(s)
  local wait = s.wait
  if not wait or not wait.owner then
    return s.class == "locked" and not s.running and "[owner unknown]", s
  end
  local last = lastOf(s)
  if not last.wait or not last.wait.owner then return last end
  if last.wait.deadlocked then return "[deadlock]", last end
  return "[owner not seen]", last.wait.owner_name
end
