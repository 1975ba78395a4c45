-- Shorten C++ and Rust names: no template arguments, hashes, clone suffixes or glibc aliases.

-- Operators hold brackets that close nothing, so they are set aside while the others are cut.
local HIDDEN = { ["<"] = "\1", [">"] = "\2", ["("] = "\3", [")"] = "\4" }
local SHOWN = { ["\1"] = "<", ["\2"] = ">", ["\3"] = "(", ["\4"] = ")" }

local function hide(text) return (text:gsub("[<>()]", HIDDEN)) end

local function hideOperators(name)
  if name:find("operator") then
    for _, symbol in ipairs { "%(%)", "<=>", ">>?", "<<?" } do
      name = name:gsub("%f[%w_]operator" .. symbol, hide)
    end
  end
  return (name:gsub("%->", hide))
end

-- Rust's <Type<T> as Trait>::method is Type::method.
local function selfType(brackets)
  local inner = brackets:sub(2, -2):gsub("%b<>", "")
  return inner:match("^impl .* for (.*)") or inner:match("^impl (.*)") or inner:match("^(.-) as ") or inner
end

local function withoutBrackets(name)
  name = hideOperators(name)
    :gsub("%(anonymous namespace%)::", ""):gsub("<lambda%b()>", "{lambda}")
    :gsub("^%b<>", selfType):gsub("^[%w_:]*::(%f[<]<impl .*)", function(rest) return (rest:gsub("^%b<>", selfType)) end)
    :gsub("::%b<>", ""):gsub(" %b<>", ""):gsub("%b<>", "")
  -- Parameters follow a name closely, unlike the parentheses of main.(*T).F and of "f (file.c:1)".
  return (name:gsub("([^ .:])%b() const%f[^%w_]", "%1"):gsub("([^ .:])%b()", "%1"):gsub("[\1-\4]", SHOWN))
end

local NOISE = {
  "%[abi:[%w_]+%]", " %[clone [^%]]*%]", "%.constprop%.%d+", "%.isra%.%d+", "%.part%.%d+", "%.lto_priv%.%d+",
  "%.llvm%.%d+", "@@?%u[%w_.]+", "::h" .. ("%x"):rep(16) .. "%f[^%w_]", "::{impl#%d+}", "::__cxx11%f[:]", "::__1%f[:]",
  "%[go%.shape%..*%]", "^__GI__*libc_", "^__GI__*",
}

local function tidy(name)
  for _, pattern in ipairs(NOISE) do name = name:gsub(pattern, "") end
  if name:find("[<(]") then name = withoutBrackets(name) end
  return (name:gsub("^___?pthread_", "pthread_"))
end

-- A function has a frame for each of its lines, so the results are kept, up to a limit.
local MOST_KNOWN = 50000
local known, count = {}, 0

function frame(f)
  local label = f.label
  if not known[label] then
    if count == MOST_KNOWN then known, count = {}, 0 end
    count = count + 1
    local short = label:find("^%[") and label or tidy(label)
    known[label] = short ~= "" and short or label
  end
  return known[label]
end
