-- Which lock does each thread of a deadlock hold, and which does it want?
function stack(s)
  if not (s.wait and s.wait.deadlocked and s.holder) then return end
  -- Go round the cycle, to the thread that waits for this one.
  local waiter = s.holder
  while waiter and waiter.wait.owner ~= s.tid do waiter = waiter.holder end
  return waiter and s.thread .. " holds " .. waiter.wait.object .. " and wants " .. s.wait.object
end
