-- Where does each route spend its time?
capture("path", "handle", "request->path")

function stack(s)
  if s.vars.path then
    local route = s.vars.path:gsub("%d+", "ID")
    return route, s:from("^handle")
  end
end
