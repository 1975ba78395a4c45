-- Show libraries in place of functions: one frame for each run of calls within a module.
pure = true

function frame(f)
  if f.module ~= "" then return f.module end
  return f.label:match("^%b[]$") or "[unknown]"
end

function stack(s)
  return s:squash()
end
