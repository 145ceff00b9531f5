-- The commands that take, renew and end a request. Sending one twice does no more than sending it once.
--
-- Provides: `commands`, `attach_keys`.

local commands = {}

-- A waiter that has not asked again for this many milliseconds is gone.
local WAITER_LIFE = 2000

-- Gives each claim its lock key, and takes out its `max_waiters`, which is not stored. Returns those.
local function attach_keys(claims)
  local limits = {}
  for at, claim in ipairs(claims) do
    limits[at], claim.max_waiters, claim.key = claim.max_waiters, nil, KEYS[at + 1]
  end
  return limits
end

local function is_full(claim, limit)
  local waiters = limit and lane_of(claim.name) .. WAITERS
  if not limit or count(waiters) < limit then return false end
  each(waiters, function(member) return live(token_of(member)) end)
  return count(waiters) >= limit
end

local function place_of(waiter, claim)
  local waiters = lane_of(claim.name) .. WAITERS
  return read('ZLEXCOUNT', '[' .. waiters, '(' .. waiters .. digits(waiter.arrival))
end

-- An earlier copy of a call that takes nothing must take nothing either.
local function refuse(reply)
  if is_in_doubt then leave_tombstone(own_token, serial) end
  return reply
end

-- Asks for claims, and is also the heartbeat of a waiter and the confirmation of a hand-off.
--
-- Takes: `request`, with the fields that docs/redis-format.md lists and the client knows; `ttl`;
--   `may_queue`; `arrival`, once it has one; `wants_test`, for an empty message on its channel.
-- Returns: a word, the dead holders that it found, the keys for a sweep, and after
--   'granted': the fence, and whether a notice to it was missed;
--   'queued': the arrival, the place in the queue, for how long the blocker is sure to notify, whether
--     it is subscribed, and the key of a lease that is in the way;
--   'busy': that key;
--   'full': the position of the claim that has a full queue.
function commands.acquire()
  collect_garbage()
  local overdue = expire_pins()
  local request, limits = live(own_token), nil
  if not request then
    request, limits = arguments.request, attach_keys(arguments.request.claims)
    -- A waiter that was taken for dead, or lost in a failover, keeps its place.
    request.token, request.since, request.arrival = own_token, now, arguments.arrival or math.huge
  end
  request.ttl, request.serial, request.pins = math.min(arguments.ttl, FOREVER), serial, pins_keys
  request.doubted = request.doubted or is_in_doubt or nil

  local blocker, claim
  if not request.held then
    if not are_alone(request.claims) then blocker, claim = rules().obstacle(request) end
    claim = claim or foreign_claim(request)
  end
  local lease_key = blocker and blocker.value and blocker.claims[1].key or nil
  if claim and not arguments.may_queue then return refuse({ 'busy', recovered, overdue, lease_key }) end
  if claim and request.arrival == math.huge then
    for at, asked in ipairs(request.claims) do
      if is_full(asked, limits[at]) then return refuse({ 'full', recovered, overdue, at }) end
    end
    request.arrival = next_number()
  end
  -- A request that starts anew replaces its tombstone.
  if not request.stored and load(own_token) then erase(load(own_token)) end
  if claim then
    erase(request)
    -- Behind a proxy, the subscription may be on another server.
    request.channel = own_channel ~= '' and has_subscriber(own_channel) and own_channel or ''
    request.beat, request.expiry = serial, now + WAITER_LIFE
    save(request)
    admit_waiters()
  end
  if not claim or request.held then
    hold(request, expiry_after(request.ttl))
    return { 'granted', recovered, overdue, request.fence, request.missed_notice and 1 or 0 }
  end

  local is_subscribed = request.channel ~= ''
  if is_subscribed and arguments.wants_test then redis.pcall('PUBLISH', own_channel, '') end
  -- Only a holder that is no lease is sure to notify when it goes, and only until it expires.
  local quiet_for = blocker and blocker.held and not blocker.value and blocker.expiry - now or 0
  return {
    'queued', recovered, overdue,
    request.arrival, place_of(request, claim), quiet_for, is_subscribed and 1 or 0, lease_key,
  }
end

-- Starts the `ttl` of a hold anew. Returns whether the hold was still there.
function commands.renew()
  local request = live(own_token)
  if not (request and request.held) then return 0 end
  request.pins = pins_keys
  hold(request, expiry_after(request.ttl))
  return 1
end

-- Ends a hold or a wait. Takes its `claims`, and returns whether the request was still there.
function commands.release()
  local request = live(own_token)
  if request then drop(request) end
  for at = 2, request and 0 or #KEYS do
    local value = value_of(KEYS[at])
    if value == own_token then delete(KEYS[at]) end
    if value == index then fit_shared_key({ key = KEYS[at], name = arguments.claims[at - 1].name }) end
  end
  if is_in_doubt then leave_tombstone(own_token, FOREVER) end
  return request and 1 or 0
end

-- Deletes the overdue keys that `acquire` has named. Returns how many others there are.
function commands.sweep()
  return #expire_pins()
end

