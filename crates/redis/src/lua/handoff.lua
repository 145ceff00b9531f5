-- Passing freed claims on to those who wait.
--
-- Provides: the table in its last line, which `rules()` returns.

-- How many waiters at the front of a queue are told that they may be able to pass.
local FRONT = 16

local function wake(waiter)
  if waiter.channel ~= '' then notify(waiter) end
end

-- A waiter that is told may enter at once, and so gets its whole time. Any other asks before it
-- enters. Until then it holds no longer than it would have stayed in the queue, as it may be dead.
local function hand_over(waiter)
  take_up(waiter)
  local briefly = math.min(waiter.expiry, now + waiter.ttl, now + WAITER_LIFE)
  if waiter.channel == '' then return hold(waiter, briefly) end
  local is_whole = not waiter.value and (waiter.heard or now) + WAITER_LIFE > now
  hold(waiter, is_whole and expiry_after(waiter.ttl) or briefly)
  if not notify(waiter, digits(waiter.fence) .. (is_whole and '!' or '')) then
    hold_briefly(waiter)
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
  work.offers_left = work.offers_left - 1
  if first_blocker(waiter, passes_none) then return false end
  if has_declared_keys(waiter) and not foreign_claim(waiter) then hand_over(waiter) else wake(waiter) end
  return true
end

-- Waiters that only other waiters block find out for themselves whether they may pass.
local function wake_passers(lane)
  if not first('O') then return end
  local left = FRONT
  each(lane .. WAITERS, function(member)
    local waiter = live(token_of(member))
    if waiter and waiter.frozen and not first_blocker(waiter, passes_all) then wake(waiter) end
    left = left - 1
    return left == 0
  end)
end

-- The waiter at which this call has run out of work. It is told to ask, and its call goes on.
local successor

-- Stops at the first waiter that is sure to block the rest, so the cost of a release does not
-- grow with the queue.
local function admit_lane(lane)
  each(lane .. WAITERS, function(member)
    local _, _, token, mode = parse(member)
    local waiter = not successor and live(token)
    if successor or work.is_overrun then return true end
    if not waiter or waiter.held then return false end
    if work.offers_left <= 0 and waiter.serial and waiter.channel ~= '' then
      successor = waiter
      return true
    end
    if offer(waiter) then return mode == EXCLUSIVE end
    if mode == EXCLUSIVE or (#waiter.claims == 1 and not waiter.claims[1].wide) then
      wake_passers(lane)
      return true
    end
  end)
end

-- Notes in the `claim` how far it has come. Waiters beyond thousands of holders find out for themselves.
local function admit_beneath(claim)
  local seen, left = {}, 4096
  local function admit(member)
    local lane = member:sub(SIDE_AT, SIDE_AT) == WAITERS and member:sub(1, SIDE_AT - 1)
    if lane and not seen[lane] then
      seen[lane] = true
      admit_lane(lane)
      if successor then claim.after = lane end
    end
    left = left - 1
    return successor or work.is_overrun or left == 0
  end
  each_beneath(claim.name, admit, claim.after, likely_waiters)
end

local function admit_freed()
  local rest = {}
  while #freed > 0 do
    local batch, seen = freed, {}
    freed = {}
    for _, claim in ipairs(batch) do
      if not seen[claim.name] and not successor then
        seen[claim.name] = true
        admit_lane(lane_of(claim.name))
        each_ancestor(claim.name, function(name) admit_lane(wide_lane_of(name)) end)
      end
      if claim.wide and not successor then admit_beneath(claim) end
      if successor then rest[#rest + 1] = { name = claim.name, wide = claim.wide, after = claim.after } end
    end
  end
  if successor then
    for _, claim in ipairs(successor.passes_on or {}) do rest[#rest + 1] = claim end
    erase(successor)
    successor.passes_on = rest
    save(successor)
    wake(successor)
    successor = nil
  end
end

return { obstacle = obstacle, first_blocker = first_blocker, passes_all = passes_all, admit_freed = admit_freed }
