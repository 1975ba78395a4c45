-- Shorten C++ and Rust names: no template arguments, hashes, clone suffixes or glibc aliases.

-- Operators hold brackets that close nothing, so they are set aside while the others are cut.
local HIDDEN = { ["<"] = "\1", [">"] = "\2", ["("] = "\3", [")"] = "\4" }
local SHOWN = { ["\1"] = "<", ["\2"] = ">", ["\3"] = "(", ["\4"] = ")" }

local function hide(text) return (text:gsub("[<>()]", HIDDEN)) end

local function hideOperators(name)
  for _, symbol in ipairs { "%(%)", "<=>", ">>?", "<<?" } do
    name = name:gsub("%f[%w_]operator" .. symbol, hide)
  end
  return (name:gsub("%->", hide))
end

-- Rust's <Type<T> as Trait>::method is Type::method.
local function selfType(brackets)
  local inner = brackets:sub(2, -2):gsub("%b<>", "")
  return inner:match("^impl .* for (.*)") or inner:match("^impl (.*)") or inner:match("^(.-) as ") or inner
end

local function withoutBrackets(name)
  return (hideOperators(name)
    :gsub("%(anonymous namespace%)::", "")
    :gsub("<lambda%b()>", "{lambda}")
    :gsub("^%b<>", selfType)
    :gsub("[%w_:]*::(%b<>)", function(brackets) return brackets:find("^<impl ") and selfType(brackets) end)
    :gsub("::%b<>", ""):gsub(" ?%b<>", "")
    :gsub("([%w_}\1-\4=%]])%b() const%f[^%w_]", "%1"):gsub("([%w_}\1-\4=%]])%b()", "%1")
    :gsub("[\1-\4]", SHOWN))
end

local NOISE = {
  "%[abi:[%w_]+%]", " ?%[clone [^%]]*%]", "%.constprop%.%d+", "%.isra%.%d+", "%.part%.%d+", "%.lto_priv%.%d+",
  "%.llvm%.%d+", "@@?[%u][%w_.]+", "::h" .. ("%x"):rep(16) .. "%f[^%w_]", "{impl#%d+}::", "%f[%w_]__cxx11::", "%f[%w_]__1::",
  "%[go%.shape%..*%]",
}

function frame(f)
  local name = f.label
  if name:find("^%[") then return name end
  for _, pattern in ipairs(NOISE) do name = name:gsub(pattern, "") end
  name = withoutBrackets(name)
    :gsub("%.cold[.%d]*%f[%z ]", "")
    :gsub("^__GI__*libc_", ""):gsub("^__GI__*", ""):gsub("^___?pthread_", "pthread_")
  return name ~= "" and name or f.label
end
