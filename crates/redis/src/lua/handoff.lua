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
  if first_blocker(waiter, passes_none) or work.is_overrun then return false end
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

-- The waiter that is to go on where this call has run out of work. It is told to ask, and its call does.
local successor

local function can_succeed(waiter)
  return waiter.serial and waiter.channel ~= ''
end

-- For a call that cannot drop all the dead. It looks from the back, where those wait that came after them.
local function last_living(lane)
  local low, high = bounds(lane .. WAITERS)
  for _, member in ipairs(read('ZREVRANGEBYLEX', high, low, 'LIMIT', 0, math.min(work.probes_left, 128))) do
    work.probes_left = work.probes_left - 1
    local waiter = load(token_of(member))
    if can_succeed(waiter) and is_alive(waiter) then return waiter end
  end
end

-- Offers the lock to the waiters of `step.lane` that come `step.after` a member, and notes there how far it has
-- come. Stops at the first that is sure to block the rest, so the cost of a release does not grow with the queue.
local function admit_lane(step)
  each(step.lane .. WAITERS, function(member)
    local _, _, token, mode = parse(member)
    local waiter = live(token)
    if not waiter or waiter.held then return false end
    if work.offers_left <= 0 and not work.is_overrun and can_succeed(waiter) then
      successor = waiter
      return true
    end
    local is_admitted = not work.is_overrun and offer(waiter)
    if work.is_overrun and not is_admitted then
      successor = last_living(step.lane)
      return true
    end
    step.after = member
    if is_admitted then return mode == EXCLUSIVE end
    if mode == EXCLUSIVE or (#waiter.claims == 1 and not waiter.claims[1].wide) then
      wake_passers(step.lane)
      return true
    end
  end, step.after)
end

-- The same for the lanes beneath the name `step.above`. Returns the step that is left of the last of them.
-- Waiters beyond thousands of holders find out for themselves.
local function admit_beneath(step)
  local current, left = {}, 4096
  each_beneath(step.above, function(member)
    local lane = member:sub(SIDE_AT, SIDE_AT) == WAITERS and member:sub(1, SIDE_AT - 1)
    if lane and lane ~= current.lane then
      current, step.after = { lane = lane }, lane .. 'x'
      admit_lane(current)
    end
    left = left - 1
    return successor or left == 0 or work.probes_left == 0
  end, step.after, likely_waiters)
  return successor and current
end

-- The steps for these freed claims, each once. Those that an earlier call has left are steps already.
local function steps_for(claims)
  local steps, seen = {}, {}
  local function add(step)
    local id = (step.lane or 'A' .. step.above) .. (step.after or '')
    if not seen[id] then seen[id], steps[#steps + 1] = true, step end
  end
  for _, claim in ipairs(claims) do
    add(claim.name and { lane = lane_of(claim.name) } or claim)
    each_ancestor(claim.name or '', function(name) add({ lane = wide_lane_of(name) }) end)
    if claim.wide then add({ above = claim.name }) end
  end
  return steps
end

local function admit_freed()
  local rest = {}
  while freed[1] do
    local steps = steps_for(freed)
    freed = {}
    for _, step in ipairs(steps) do
      if not successor and step.lane then admit_lane(step) end
      if not successor and step.above then rest[1] = admit_beneath(step) end
      if successor then rest[#rest + 1] = step end
    end
  end
  if successor then
    for _, step in ipairs(successor.passes_on or {}) do rest[#rest + 1] = step end
    erase(successor)
    successor.passes_on = steps_for(rest)
    save(successor)
    wake(successor)
    successor = nil
  end
end

return { obstacle = obstacle, first_blocker = first_blocker, passes_all = passes_all, admit_freed = admit_freed }
