-- Which account does each teller hold, and which does it want?
capture("from", "transfer", "from->owner")
capture("to", "transfer", "to->owner")

function stack(s)
  if s.vars.from and s.vars.to and s:find("mutex_lock") then
    return s.thread .. " holds " .. s.vars.from .. " and wants " .. s.vars.to
  end
end
