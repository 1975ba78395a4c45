-- Root each stack of PostgreSQL at the kind of backend, and at its statement without the literals.
-- The server exports this variable, so it needs no debug info. Use it with --children.
capture("sql", "", "(char *) debug_query_string")
pure = true

-- kindOf reads a title such as "postgres: 15/main: alice shop 10.0.0.7(41522) UPDATE".
local function kindOf(title)
  local rest = title:match("^postgres: (.*)")
  if not rest then return nil end
  rest = rest:gsub("^[^ ]*: ", "") -- the cluster's name
  if rest:find("^walsender ") then return "walsender" end
  if rest:find(" %[local%]") or rest:find("%S%(%d+%)") then return "client backend" end
  -- What follows the kind says what the process does at present, or for whom.
  return rest:match("^.- worker") or rest:match("^.- launcher") or rest:match("^background writer")
    or rest:match("^stats collector") or rest:match("^%S+")
end

function stack(s)
  local kind = kindOf(s.title)
  if not kind then return s:find("^PostmasterMain") and "postmaster" or s.process, s end
  if s.vars.sql then return kind, sql.shape(s.vars.sql, "postgres"), s end
  if kind == "client backend" then return kind, "[no statement]", s end
  return kind, s
end
