-- Keep only threads that wait for a lock, and end each stack at the call that takes it.
pure = true

function stack(s)
  if s.class ~= "locked" then return nil end
  local kept = s:sub(1, s.lock_call or #s)
  -- On a CPU, the thread spins for the lock, or takes it without waiting.
  if s.running then return kept, "[on cpu]" end
  return kept
end
