-- Drop idle threads: those that are known to wait for work or input. Every other wait stays.
pure = true

function stack(s)
  return not s.idle and s
end
