-- The commands that take, renew and end a request. Sending one twice does no more than sending it once.
--
-- Provides: `commands`, `attach_keys`, `count_waiters`.

local commands = {}

local function client_fields()
  return cmsgpack.unpack('\222\0' .. string.char(arguments.field_count) .. ARGV[9])
end

-- A proxy may have changed the keys' names.
local function attach_keys(claims)
  for at, claim in ipairs(claims) do claim.key = KEYS[at + 1] end
end

-- The lane's holders, if they are a cohort.
local function cohort_of(name)
  local holders = lane_of(name) .. HOLDERS
  if select(4, parse(first(holders) or '')) ~= COHORT then return {} end
  return read('ZRANGEBYLEX', bounds(holders))
end

-- All members of a cohort but one wait too.
local function count_waiters(name)
  return count(lane_of(name) .. WAITERS) + math.max(0, #cohort_of(name) - 1)
end

local function is_full(claim, limit)
  if not limit or count_waiters(claim.name) < limit then return false end
  each(lane_of(claim.name) .. WAITERS, function(member) return live(token_of(member)) end)
  return count_waiters(claim.name) >= limit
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
-- Takes: the client's fields of the request, as docs/redis-format.md lists them; `ttl`;
--   `may_queue`; `max_waiters` for each claim; `arrival`, once it has one; `wants_test`, for an empty message on its channel;
--   `has_company`, if others of its group want the name; `leaves_cohort`; the `life` of a waiter that asks
--   seldom; the tokens of the `holds` that it freezes, if they are few.
-- Returns: the fence alone for a plain grant; or a word, its `findings`, and after
--   'granted': the fence, whether a notice to it was missed, and in a cohort the members ahead;
--   'queued': the arrival, the place in the queue, for how long the blocker is sure to notify, whether
--     it is subscribed, the key of a lease that is in the way, the blocker's token,
--     about how many wait under the prefix, and whether its blocker is a waiter;
--   'again': nothing, as it has only cleared expired requests out of its way;
--   'busy': that key and that token;
--   'full': the position of the claim that has a full queue.
function commands.acquire()
  collect_garbage(BATCH)
  local overdue = expire_pins(BATCH)
  local request = live(own_token)
  -- Only the short paths know a member's place in its cohort. Here it goes back to the queue.
  if request and request.claims[1].mode == COHORT then
    drop(request)
    arguments.arrival, request = request.arrival, nil
  end
  if not request then
    request = client_fields()
    attach_keys(request.claims)
    -- A waiter that was taken for dead, or lost in a failover, keeps its place.
    request.token, request.arrival = own_token, arguments.arrival or math.huge
    request.since = math.min(now, math.floor(request.arrival / 1000))
  end
  request.ttl, request.serial, request.pins = math.min(arguments.ttl, FOREVER), serial, pins_keys
  request.holds = arguments.holds
  request.doubted = request.doubted or is_in_doubt or nil

  local blocker, claim
  if not request.held then
    if not are_alone(request.claims) then blocker, claim = rules().obstacle(request) end
    claim = claim or foreign_claim(request)
  end
  if work.is_overrun and not request.held then
    return request.stored and { 'again', findings(overdue) } or refuse({ 'again', findings(overdue) })
  end
  local lease_key = blocker and blocker.value and blocker.claims[1].key or nil
  if claim and not arguments.may_queue then return refuse({ 'busy', findings(overdue), lease_key or false, blocker and blocker.token }) end
  if claim and request.arrival == math.huge then
    for at, asked in ipairs(request.claims) do
      if is_full(asked, arguments.max_waiters and arguments.max_waiters[at]) then return refuse({ 'full', findings(overdue), at }) end
    end
    request.arrival = next_number()
  end
  take_up(request)
  -- A request that starts anew replaces its tombstone.
  if not request.stored and load(own_token) then erase(load(own_token)) end
  if claim then
    erase(request)
    -- Behind a proxy, the subscription may be on another server.
    request.channel = own_channel ~= '' and has_subscriber(own_channel) and own_channel or ''
    request.beat, request.expiry = serial, now + (arguments.life or WAITER_LIFE)
    request.heard = arguments.life and now
    save(request)
    admit_waiters()
  end
  if not claim or request.held then
    hold(request, expiry_after(request.ttl))
    return { 'granted', findings(overdue), request.fence, request.missed_notice and 1 or 0 }
  end

  local is_subscribed = request.channel ~= ''
  if is_subscribed and arguments.wants_test then redis.pcall('PUBLISH', own_channel, '') end
  -- Only a holder that is no lease is sure to notify when it goes, and only until it expires.
  local quiet_for = blocker and blocker.held and not blocker.value and blocker.expiry - now or 0
  return {
    'queued', findings(overdue),
    request.arrival, place_of(request, claim), quiet_for, is_subscribed and 1 or 0, lease_key or false,
    blocker and blocker.token or false, read('ZLEXCOUNT', '[#', '(#' .. digits(now + LONGEST_LIFE)),
    blocker and not blocker.held and 1 or 0,
  }
end

-- Starts the `ttl` of a hold anew, or takes a shorter one, of which 0 ends it. Returns whether the hold is still there.
function commands.renew()
  local request = live(own_token)
  if not (request and request.held) then return 0 end
  if arguments.ttl == 0 then return drop(request) or 0 end
  request.pins = pins_keys
  hold(request, expiry_after(math.min(request.ttl, arguments.ttl or FOREVER)))
  return 1
end

-- Ends a hold or a wait. Takes the client's field `claims`, and whether the hold `was_brief`. Returns whether the
-- request was still there, or the members that are left of its group's cohort, after a '-' if it was not.
function commands.release()
  local request = live(own_token)
  if request then drop(request) end
  for at = 2, request and 0 or #KEYS do
    local value = value_of(KEYS[at])
    if value == own_token then delete(KEYS[at]) end
    if value == index then fit_shared_key({ key = KEYS[at], name = client_fields().claims[at - 1].name }) end
  end
  if is_in_doubt then leave_tombstone(own_token, FOREVER) end
  local members = arguments.plain and own_cohort(cohort_of(arguments.plain)) or ''
  return members ~= '' and (request and members or '-' .. members) or request and 1 or 0
end

-- Ends the requests with the joined `tokens`, but no lease, and with a `last_fence` only members of a cohort
-- up to that. Returns those that held, each as its position, name and process; and the keys that are not declared,
-- whose holders it has left.
function commands.evict()
  local ended, missing = {}, {}
  for at = 0, #arguments.tokens / (2 * HALF) - 1 do
    local request, before = live(arguments.tokens:sub(2 * HALF * at + 1, 2 * HALF * (at + 1))), #missing
    local last_fence = arguments.last_fence
    if request and not request.value and (not last_fence or request.claims[1].mode == COHORT and request.fence <= last_fence) then
      for _, claim in ipairs(request.held and request.claims or {}) do
        if not declared[claim.key] then missing[#missing + 1] = claim.key end
      end
      if #missing == before then
        if request.held then ended[#ended + 1] = { at, request.claims[1].name, process_of(request) } end
        drop(request)
      end
    end
  end
  return { ended, missing }
end

-- From a short path that could not notify the `requests` that it has handed the lock. Returns its `reply`.
function commands.shorten_grants()
  for _, request in ipairs(arguments.requests) do hold_briefly(load(request.token)) end
  return arguments.reply
end

-- Clears what has expired, or `only_pins`, and deletes the overdue keys that an earlier call has named.
-- Returns its `findings`, and the time until the next request expires.
function commands.sweep()
  if not arguments.only_pins then collect_garbage(3 * BATCH) end
  local overdue = expire_pins(arguments.only_pins and BATCH or 3 * BATCH)
  local next_to_expire = first('#')
  return { findings(overdue), math.max(0, next_to_expire and expiry_of(next_to_expire) - now or 0) }
end

