-- Tell the workers that wait for a lock from the one that has it.
pure = true

function stack(s)
  local work = s:from("^serve_orders")
  if work then
    return work[2] or "between steps", s:find("mutex_lock") and "waits for the lock" or work[3] or "works"
  end
end
