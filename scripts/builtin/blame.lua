-- Count each waiter's time under the stack of the thread that holds it up.
pure = true

function stack(s)
  if not s.held_up then return nil end
  local last = s.last_holder
  local wait = (last or s).wait
  if wait and wait.deadlocked then return "[deadlock]", last or s end
  if (last or s).holder_name then return "[owner not seen]", (last or s).holder_name end
  if wait and wait.handover and (not last or not s.wait.owner) then return "[handover]", last or s end
  if not last then return "[owner unknown]", s end
  -- A waker that had no lock yet was only ahead in the queue.
  if last.class == "locked" and not s.wait.owner then return last.running and "[handover]" or "[owner unknown]", last end
  return last
end
