-- Charge the time in libraries to the function of ours that called them.
function frame(f)
  if f.module == "indexer" and f.name ~= "_start" and not f.name:find("@plt$") then
    return f.label
  end
end
