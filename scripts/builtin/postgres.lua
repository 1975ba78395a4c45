-- Root each stack of PostgreSQL at the kind of backend, and at its statement without the literals.
-- It reads only what the server exports, so it needs neither debug info nor gdb.

-- The running statement. It is null between the messages of a client, and so also while the extended protocol commits.
local running = "*(char **) &debug_query_string"
capture("sql", "", "(struct text) " .. running) -- The cast turns null into "", so that nil means unread.

-- The last statement is in the backend's row of pg_stat_activity, which is a PgBackendStatus. No function tells its
-- layout, so the offsets are those of versions 13 to 18, and the expression proves them before it uses them: the
-- server allocates the rows first, and then the buffers that these three fields point into, in this order.
local function lastStatement(row)
  local function field(offset) return ("*(char **) (%s + %d)"):format(row, offset) end
  local application, host, activity = field(240), field(192), field(248)
  local proven = ("%s < %s && %s < %s && %s < %s"):format(row, application, application, host, host, activity)
  -- The row starts with a count that is odd while the backend changes it, and with the pid once the backend has started.
  local settled = ("(*(int *) %s & 1) == 0 && *(int *) (%s + 4) == *(int *) &MyProcPid"):format(row, row)
  return ("!%s && %s && %s && %s ? %s : 0"):format(running, row, settled, proven, activity)
end
-- Version 13 does not export the row's address, but has a function that starts by loading it.
capture("last_sql", "", lastStatement("*(char **) &MyBEEntry"), lastStatement("(char *) first_load(pgstat_progress_update_param)"))

-- A lone statement has a transaction too. A block is one that the client has started with BEGIN.
capture("transaction", "", "(int) GetCurrentTransactionNestLevel() > 0")
capture("block", "", "(unsigned char) IsTransactionBlock() != 0")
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

local function hasAny(s, functions)
  for _, pattern in ipairs(functions) do
    if s:find(pattern) then return true end
  end
  return false
end

-- A backend also runs transactions of its own, which belong to no statement.
local ownWork = { "^InitPostgres", "^proc_exit", "^ProcessCatchupInterrupt", "^ProcessNotifyInterrupt" }
-- These finish the last statement: its commit, and sending its result.
local finishing = { "^CommitTransactionCommand", "^AbortCurrentTransaction", "^ReadyForQuery", "^SendRowDescriptionMessage" }
local executing = { "^PortalRun", "^PortalStart", "^pg_plan_quer", "^pg_parse_query" }

local function shape(statement)
  return statement and statement ~= "" and sql.shape(statement, "postgres") or nil
end

-- betweenMessages labels a client backend that has no running statement.
local function betweenMessages(s)
  if hasAny(s, ownWork) then return "[no statement]" end
  if not s.vars.sql and hasAny(s, executing) then return "[statement unknown]" end
  local finishes = hasAny(s, finishing)
  if not finishes and s.vars.transaction ~= "1" then return "[no statement]" end
  local last = shape(s.vars.last_sql)
  if not finishes and s.vars.block == "1" then return last and "[idle in transaction] " .. last or "[idle in transaction]" end
  return last or s.vars.last_sql and "[no statement]" or "[statement unknown]"
end

function stack(s)
  -- A backend that is very young, or lived very briefly, still has the postmaster's title.
  local kind = kindOf(s.title) or (s:find("^PostgresMain") or s:find("^InitPostgres")) and "client backend"
  if not kind then return s:find("^PostmasterMain") and "postmaster" or s.process, s end
  local statement = shape(s.vars.sql)
  if statement then return kind, statement, s end
  if kind == "client backend" then return kind, betweenMessages(s), s end
  return kind, s
end
