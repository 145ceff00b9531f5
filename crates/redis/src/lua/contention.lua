-- Redis runs the whole script for each call, and defining functions is much of its cost. So
-- rule.lua and handoff.lua are the body of `define_rules`, which runs only if claims meet.
--
-- Provides: `rules`, `are_alone`, `admit_waiters`.

local defined

local function rules()
  defined = defined or define_rules()
  return defined
end

-- Whether nothing is held or awaited that could overlap any of `claims`.
local function are_alone(claims)
  for _, claim in ipairs(claims) do
    if claim.wide or not claim.name or first(lane_of(claim.name)) then return false end
    if claim.name:find(':', 2, true) and has_wide_claims() then return false end
  end
  return true
end

local function admit_waiters()
  if freed[1] and not has_emptied() and not are_alone(freed) then rules().admit_freed() end
end
