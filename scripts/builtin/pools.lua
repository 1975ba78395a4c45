-- Group stacks by thread pool: the thread's name without its numbers becomes the root.
pure = true

function stack(s)
  local pool = s.thread
    :gsub("[%s_:#/.-]+%d+%f[^%w]", "") -- worker-3, pool-2-thread-17, ib_io_rd-1
    :gsub("%s*[%[(]%d+[%])]", "")      -- worker[3]
  -- The digits of worker3 are a number. Those of s3 and cc1, or of a program such as bzip2, are not.
  if s.thread ~= s.process then pool = pool:gsub("(%a%a%a)%d+$", "%1") end
  pool = pool:gsub("[%s_:#/.-]+$", "") -- the kernel cuts a name at 15 bytes
  if pool == "" then pool = s.thread end
  return pool ~= "" and pool or "[unnamed]", s
end
