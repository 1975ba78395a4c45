-- Keep only threads that wait for a lock, and end each stack at the call that takes it.
pure = true

--[[ shared/waits.lua ]]

function stack(s)
  local doing, lock = activity(s)
  if doing ~= "lock" then return nil end
  -- On a CPU, the thread spins for the lock, or takes it without waiting.
  if s.running then return s:sub(1, lock), "[on cpu]" end
  return s:sub(1, lock)
end
