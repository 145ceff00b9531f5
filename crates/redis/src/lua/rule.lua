-- The grant rule, as numbered in docs/grant-rule.md. crates/table/src/rule.rs is its twin.
--
-- Provides to handoff.lua: `obstacle`, `first_blocker`, `each_ancestor`, `each_beneath`,
--   `likely_waiters`, `passes_none`, `passes_all`.

-- So many requests can be read in a millisecond or two.
local FEW = 256
local TOKEN = ('.'):rep(2 * HALF)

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

-- The requests that expire soon enough to be waiters, unless they are many.
local function likely_waiters()
  local tokens = read('ZRANGEBYLEX', '[#', '(#' .. digits(now + LONGEST_LIFE + 1), 'LIMIT', 0, FEW + 1)
  for at, member in ipairs(tokens) do tokens[at] = select(2, expiry_of(member)) end
  return #tokens <= FEW and tokens or nil
end

-- The same, with the holds that they and `asker` freeze, unless one of them does not name its holds.
local function waiters_and_frozen_holds(asker)
  local tokens = likely_waiters()
  for at = 0, tokens and #tokens or -1 do
    local waiter = at == 0 and asker or load(tokens[at])
    if waiter and waiter.frozen and not waiter.held then
      if not waiter.holds or #tokens > 2 * FEW then return nil end
      for token in waiter.holds:gmatch(TOKEN) do tokens[#tokens + 1] = token end
    end
  end
  return tokens
end

-- Visits the members beneath `name`, as `each` does. Where they are many and `find` can tell which
-- requests matter, it visits only theirs.
local function each_beneath(name, visit, after, find)
  local prefix = beneath(name)
  local tokens = find and count(prefix) > FEW and find()
  if not tokens then return each(prefix, visit, after) end
  local members, seen = {}, {}
  for _, token in ipairs(tokens) do
    for _, member in ipairs(not seen[token] and load(token) and members_of(load(token)) or {}) do
      if member:sub(1, #prefix) == prefix then members[#members + 1] = member end
    end
    seen[token] = true
  end
  table.sort(members)
  for _, member in ipairs(members) do
    local result = not (after and member <= after) and visit(member)
    if result then return result end
  end
end

-- Rules 1 to 3: visits the tokens of the requests that keep `claim` waiting, holders first,
-- leaving out the waiters that it `passes`. Ends when `visit` returns something, and returns that.
-- With `find`, it may leave out the requests beneath a wide claim that this does not name.
local function each_blocker(request, claim, passes, visit, find)
  -- The permits that others hold or wait for, and those of the waiters that are yet to be visited.
  local taken, counted, result = 0, {}, nil
  local holders = lane_of(claim.name) .. HOLDERS
  local function count_permits(more)
    local was_free = taken < claim.mode
    taken = taken + more
    if taken < claim.mode then return end
    result = was_free and each(holders, function(member)
      return select(4, parse(member)) == claim.mode and visit(token_of(member))
    end)
    for _, token in ipairs(counted) do result = result or visit(token) end
    counted = {}
  end
  for _, side in ipairs({ HOLDERS, WAITERS }) do
    local function meet(member, in_lane)
      if member:sub(SIDE_AT, SIDE_AT) ~= side then return false end
      local _, number, token, mode = parse(member)
      if side == WAITERS and number >= request.arrival then return in_lane end
      if mode == SHARED and claim.mode == SHARED then
        -- A name's holders are all readers if one is, so a reader need not meet the rest.
        return side == HOLDERS and in_lane and live(token)
      end
      if not live(token) or (side == WAITERS and passes(token)) then return false end
      if mode ~= claim.mode or mode == EXCLUSIVE then
        result = visit(token)
      elseif side == HOLDERS then
        -- Permits share their key, and this is the first to expire. So all the others live too.
        count_permits(count(holders))
        return true
      else
        counted[#counted + 1] = token
        count_permits(1)
      end
      return result
    end
    local function search(lane)
      each(lane .. side, function(member) return meet(member, true) end)
      return result
    end
    if search(lane_of(claim.name))
      or each_ancestor(claim.name, function(name) return search(wide_lane_of(name)) end)
      or (claim.wide and each_beneath(claim.name, meet, nil, find)) then
      return result
    end
  end
end

-- A request that blocks `request`, and the claim that it blocks. `visit` may leave some out.
local function first_blocker(request, passes, visit)
  for _, claim in ipairs(request.claims) do
    local blocker = each_blocker(request, claim, passes, visit or live)
    if blocker then return blocker, claim end
  end
end

-- Whether a chain of blockers leads from `waiter` to a hold of `owner`, or to one of the waiters
-- known to be `held_up` by it.
local function waits_for(waiter, owner, held_up, find)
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
        if each_blocker(request, claim, passes_none, meet, find) then return true end
      end
    end
  end
  return false
end

-- False if nobody waits for anything that overlaps the holds that `request` freezes, so that it holds nobody up.
local function may_hold_up(request)
  if not request.holds then return true end
  for token in request.holds:gmatch(TOKEN) do
    for _, claim in ipairs(load(token) and load(token).claims or {}) do
      if claim.wide or first(lane_of(claim.name) .. WAITERS)
        or each_ancestor(claim.name, function(name) return first(wide_lane_of(name) .. WAITERS) end) then
        return true
      end
    end
  end
end

-- As first_blocker, under the whole rule. Rule 4: a request passes the waiters that its owner
-- holds up.
local function obstacle(request)
  local blocker, claim = first_blocker(request, passes_none)
  if not (blocker and request.frozen) or blocker.held and claim.mode <= EXCLUSIVE or not may_hold_up(request) then
    return blocker, claim
  end
  blocker, claim = first_blocker(request, passes_all)
  if blocker then return blocker, claim end
  local held_up, found = {}, nil
  local function find()
    found = found or { waiters_and_frozen_holds(request) }
    return found[1]
  end
  return first_blocker(request, function(token)
    held_up[token] = waits_for(token, request.frozen, held_up, find)
    return held_up[token]
  end)
end
