-- Root each stack of MySQL or MariaDB at its statement without the literals. It needs debug info.
-- MariaDB keeps the statement in the first place, and MySQL in the second.
capture("sql", "dispatch_command", "thd->query_string.string", "thd->m_query_string")
pure = true

local warned = false

local function warnOfDebugInfo(frame)
  if warned or frame.file ~= "" then return end
  warned = true
  local maria = frame.module:find("maria")
  print("pmprof: the rule mysql needs the server's debug info to read statements; on Debian or Ubuntu install "
    .. (maria and "mariadb-server-core-dbgsym" or "the -dbgsym package of the one that 'dpkg -S bin/mysqld' names")
    .. ", elsewhere run 'dnf debuginfo-install " .. (maria and "mariadb-server" or "mysql-server") .. "', or use --debuginfod")
end

function stack(s)
  local statement = s.vars.sql
  if statement and statement ~= "" then return sql.shape(statement, "mysql"), s end
  local at = s:find("^dispatch_command")
  if at and not statement then
    warnOfDebugInfo(s.frames[at])
    return "[statement unknown]", s
  end
  return "[no statement]", s
end
