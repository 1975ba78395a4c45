-- Drop idle threads: those that sleep, poll, or wait for work or input. Lock waits stay.
pure = true

--[[ shared/waits.lua ]]

function stack(s)
  return activity(s) ~= "idle" and s
end
