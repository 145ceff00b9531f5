-- Passing freed claims on to those who wait.

-- How many waiters at the front of a queue are told that they may be able to pass.
local FRONT = 16

-- With a fence, tells a waiter that it holds the lock. Without, that it should ask again.
local function notify(waiter, fence)
  if waiter.channel ~= '' then
    redis.pcall('PUBLISH', waiter.channel, waiter.token .. digits(waiter.beat) .. (fence and digits(fence) or ''))
  end
end

local function has_declared_keys(waiter)
  for _, claim in ipairs(waiter.claims) do
    if not declared[claim.key] then return false end
  end
  return true
end

-- If nothing blocks `waiter`, hands it the lock, or tells it to come for it.
local function offer(waiter)
  if first_blocker(waiter, passes_none) then return false end
  if has_declared_keys(waiter) and not foreign_claim(waiter) then
    -- No longer than it would have stayed in the queue: a host may have vanished.
    hold(waiter, math.min(waiter.expiry, now + waiter.ttl))
    notify(waiter, waiter.fence)
  else
    notify(waiter)
  end
  return true
end

-- Waiters that only other waiters block find out for themselves whether they may pass.
local function rouse_passers(lane)
  if not first('O') then return end
  local left = FRONT
  each(lane .. WAITERS, function(member)
    local waiter = live(token_of(member))
    if waiter and waiter.frozen and not first_blocker(waiter, passes_all) then notify(waiter) end
    left = left - 1
    return left == 0
  end)
end

-- Stops at the first waiter that is sure to block the rest, so the cost of a release does not
-- grow with the queue.
local function admit_lane(lane)
  each(lane .. WAITERS, function(member)
    local _, _, token, mode = parse(member)
    local waiter = live(token)
    if not waiter or waiter.held then return false end
    if offer(waiter) then return mode == EXCLUSIVE end
    if mode == EXCLUSIVE or (#waiter.claims == 1 and not waiter.claims[1].wide) then
      rouse_passers(lane)
      return true
    end
  end)
end

local function admit_beneath(name)
  local seen = {}
  each(beneath(name), function(member)
    local lane = member:sub(1, -57)
    if parse(member) == WAITERS and not seen[lane] then
      seen[lane] = true
      admit_lane(lane)
    end
  end)
end

local function admit_freed()
  while #freed > 0 do
    local batch, seen = freed, {}
    freed = {}
    for _, claim in ipairs(batch) do
      if not seen[claim.name] then
        seen[claim.name] = true
        admit_lane(lane_of(claim.name))
        each_ancestor(claim.name, function(name) admit_lane(wide_lane_of(name)) end)
      end
      if claim.wide then admit_beneath(claim.name) end
    end
  end
end

return { obstacle = obstacle, first_blocker = first_blocker, passes_all = passes_all, admit_freed = admit_freed }
