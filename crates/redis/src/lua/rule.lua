-- The grant rule, as numbered in docs/grant-rule.md. crates/table/src/rule.rs is its twin.
--
-- Provides to handoff.lua: `obstacle`, `first_blocker`, `each_ancestor`, `passes_none`, `passes_all`.

-- Visits the names above `name`, if a wide claim may be on one.
local function each_ancestor(name, visit)
  local colon = name:find(':', 2, true)
  while colon and has_wide_claims() do
    local result = visit(name:sub(1, colon - 1))
    if result then return result end
    colon = name:find(':', colon + 1, true)
  end
end

local function passes_none() return false end
local function passes_all() return true end

-- Rules 1 to 3: visits the tokens of the requests that keep `claim` waiting, holders first,
-- leaving out the waiters that it `passes`. Ends when `visit` returns something, and returns that.
local function each_blocker(request, claim, passes, visit)
  local counted, result = {}, nil
  for _, side in ipairs({ HOLDERS, WAITERS }) do
    local function meet(member, in_lane)
      local found, number, token, mode = parse(member)
      if found ~= side then return false end
      if side == WAITERS and number >= request.arrival then return in_lane end
      if mode == SHARED and claim.mode == SHARED then
        -- A name's holders are all readers if one is, so a reader need not meet the rest.
        return side == HOLDERS and in_lane and live(token)
      end
      local is_counted = mode == claim.mode and mode ~= EXCLUSIVE
      -- Permits share their key: if one holder has it, all that have not expired do.
      local is_sure = is_counted and side == HOLDERS and #counted > 0 and number > now
      if not (is_sure or live(token)) or (side == WAITERS and passes(token)) then return false end
      if not is_counted then
        result = visit(token)
        return result
      end
      counted[#counted + 1] = token
      for at = #counted == mode and 1 or math.max(#counted, mode), #counted do
        result = result or (#counted >= mode and visit(counted[at])) or nil
      end
      return result
    end
    local function search(lane)
      each(lane .. side, function(member) return meet(member, true) end)
      return result
    end
    if search(lane_of(claim.name))
      or each_ancestor(claim.name, function(name) return search(wide_lane_of(name)) end)
      or (claim.wide and each(beneath(claim.name), meet)) then
      return result
    end
  end
end

-- A request that blocks `request`, and the claim that it blocks.
local function first_blocker(request, passes)
  for _, claim in ipairs(request.claims) do
    local blocker = each_blocker(request, claim, passes, live)
    if blocker then return blocker, claim end
  end
end

-- Whether a chain of blockers leads from `waiter` to a hold of `owner`, or to one of the waiters
-- known to be `held_up` by it.
local function waits_for(waiter, owner, held_up)
  local pending, seen, latest = { waiter }, { [waiter] = true }, {}
  local function follow(token)
    if not seen[token] then seen[token], pending[#pending + 1] = true, token end
  end
  local function meet(token)
    local blocker = live(token)
    if not blocker then return false end
    if held_up[token] or (blocker.held and blocker.owner:sub(1, #owner) == owner) then return true end
    if not blocker.held then return follow(token) end
    for _, scope in ipairs({ blocker.owner, thread_of(blocker.owner) }) do
      each('O' .. scope .. '/', function(member) follow(member:sub(-#token)) end)
    end
  end
  while #pending > 0 do
    local request = live(table.remove(pending))
    for _, claim in ipairs(request and request.claims or {}) do
      -- Of two like claims the later has all the blockers of the earlier. Skipping the earlier
      -- keeps the search of a long queue linear.
      local like = (claim.wide and 'W' or 'N') .. claim.mode .. ':' .. claim.name
      if (latest[like] or 0) < request.arrival then
        latest[like] = request.arrival
        if each_blocker(request, claim, passes_none, meet) then return true end
      end
    end
  end
  return false
end

-- As first_blocker, under the whole rule. Rule 4: a request passes the waiters that its owner
-- holds up.
local function obstacle(request)
  local blocker, claim = first_blocker(request, passes_none)
  if not (blocker and request.frozen) or blocker.held and claim.mode <= EXCLUSIVE then
    return blocker, claim
  end
  blocker, claim = first_blocker(request, passes_all)
  if blocker then return blocker, claim end
  local held_up = {}
  return first_blocker(request, function(token)
    held_up[token] = waits_for(token, request.frozen, held_up)
    return held_up[token]
  end)
end
