-- Root each stack of MySQL or MariaDB at its statement without the literals.
-- Both export small functions for their plugins, whose code tells where a session keeps what. pmprof decodes them, and
-- never runs them. So this needs neither debug info nor gdb.

-- The thread's session. It is null in a background thread, and in an idle worker of the thread pool.
local maria, mysql = "_current_thd()", "*(void **) &current_thd"
local function ofSession(session, expression)
  local text = ("THD ? " .. expression .. " : 0"):gsub("THD", session)
  return text
end

capture("sql", "",
  ofSession(maria, "*(struct text *) thd_query_string(THD)"),
  ofSession(mysql, "(struct text) thd_query_unsafe(THD)"))

-- This is 1 within a transaction or under LOCK TABLES, and otherwise 0. MariaDB does not tell whether a session without
-- autocommit has begun one, which gives -1.
local noAutocommit, begin, tableLock = "1 << 19", "1 << 20", "1 << 30"
local function has(options) return "thd_test_options(THD, " .. options .. ")" end
capture("transaction", "",
  ofSession(maria, has(begin .. " | " .. tableLock) .. " ? 1 : " .. has(noAutocommit) .. " ? -1 : 0"),
  ofSession(mysql, "(unsigned char) thd_in_active_multi_stmt_transaction(THD) || " .. has(tableLock)))
pure = true

function stack(s)
  local statement = s.vars.sql
  if statement and statement ~= "" then return sql.shape(statement, "mysql"), s end
  local busy = s:find("^dispatch_command")
  if busy and not statement then return "[statement unknown]", s end
  if not busy and s.vars.transaction == "1" and s:find("^do_command") then return "[idle in transaction]", s end
  return "[no statement]", s
end
