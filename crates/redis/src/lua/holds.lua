-- Starting and ending holds, and telling the living requests from the dead.
--
-- Provides: `hold`, `hold_briefly`, `take_up`, `drop`, `leave_tombstone`, `expiry_after`; `live`, `is_alive`, `has_subscriber`,
--   `first_holder`, `current_value`, `foreign_claim`, `process_of`, `thread_of`; `collect_garbage`,
--   `expire_pins`; `findings`; `work`, `freed`, `recovered`.

-- A call that went unanswered may still be on its way. For this long it finds that it is late.
local TOMBSTONE_LIFE = 30000

-- The tokens whose requests this call knows to be alive, or has dropped.
local checked = {}
-- What one call may do, so that none keeps Redis busy for long.
local work = { drops_left = 128, offers_left = 48, probes_left = 256, is_overrun = false }

-- The claims that ended in this call, whose waiters are yet to be admitted, and the steps that it has taken up.
local freed = {}
-- The holders that this call found dead, each as a name and a process.
local recovered = {}

local function process_of(request)
  return { request.host, request.pid, request.file, request.line, now - request.since }
end

local function thread_of(owner)
  return owner:sub(1, HALF)
end

-- Leaves a tombstone, which refuses the calls under `token` up to the one with `last_serial`.
local function leave_tombstone(token, last_serial)
  if load(token) then erase(load(token)) end
  save({
    token = token, serial = last_serial, ended = true,
    claims = {}, channel = '', arrival = 0, expiry = now + TOMBSTONE_LIFE,
  })
end

-- Goes on admitting where the call that noted this in `request` ran out of work.
local function take_up(request)
  for _, step in ipairs(request.passes_on or {}) do freed[#freed + 1] = step end
  request.passes_on = nil
end

local function drop(request)
  erase(request)
  requests[request.token] = false
  take_up(request)
  -- Another program may have extended a lease, so its key is left to its TTL.
  local is_left = request.value and request.expiry <= now and not request.pinned_until
  for _, claim in ipairs(request.claims) do
    freed[#freed + 1] = claim
    if request.held and declared[claim.key] and not is_left then
      unpin(request, claim)
      if value_of(claim.key) == value_for(request, claim) then
        if claim.mode == EXCLUSIVE then delete(claim.key) else fit_shared_key(claim) end
      end
    end
  end
  if request.held and request.doubted then leave_tombstone(request.token, request.serial) end
end

local function has_its_keys(holder)
  for _, claim in ipairs(holder.claims) do
    if declared[claim.key] and value_of(claim.key) ~= value_for(holder, claim) then return false end
  end
  return true
end

-- When in doubt, as for a user who may not ask, it has.
local function has_subscriber(channel)
  return redis.pcall('PUBSUB', 'NUMSUB', channel)[2] ~= 0
end

local function is_connected(waiter)
  return waiter.channel == '' or waiter.token == own_token or has_subscriber(waiter.channel)
end

local function is_alive(request)
  return request.expiry > now and (request.held and has_its_keys or is_connected)(request)
end

-- The request, unless it has ended; then it is dropped. Once a call has dropped its share it is
-- `overrun`, and takes the dead for living, which can only keep it from granting.
local function live(token)
  local request = load(token)
  if request and not checked[token] then
    if is_alive(request) then
      checked[token] = true
    elseif work.drops_left == 0 then
      work.is_overrun = true
    else
      checked[token], work.drops_left = true, work.drops_left - 1
      if request.held and request.expiry <= now and not request.value then
        -- Of a cohort, only the first can have been inside.
        local claim, last = request.claims[1], recovered[#recovered]
        local is_behind = claim.mode == COHORT and last and last[1] == claim.name
        if not is_behind then recovered[#recovered + 1] = { claim.name, process_of(request) } end
      end
      return drop(request)
    end
  end
  return request and not request.ended and request or nil
end

local function first_holder(name)
  return each(lane_of(name) .. HOLDERS, function(member) return live(token_of(member)) end)
end

-- Does for a pinned key whose time is up what its TTL would have done, or else returns the key.
local function expire_pin(pin)
  local key, name, value, token = unpack(cmsgpack.unpack(pin:sub(DIGITS + 1, -2)))
  live(token)
  local holder = declared[key] and first_holder(name)
  if not declared[key] or work.is_overrun then return key end
  remove_pin(PINS .. pin, pins_of(name) .. pin)
  if not holder and value_of(key) == value and redis_call('PTTL', key) == -1 then
    delete(key)
    freed[#freed + 1] = { name = name }
  end
end

-- The value of a claim's key, unless its time is up.
local function current_value(claim)
  if horizon == FOREVER and value_of(claim.key) then
    local pins = pins_of(claim.name)
    each(pins, function(member)
      if tonumber(member:sub(#pins + 1, #pins + DIGITS)) > now then return true end
      return expire_pin(member:sub(#pins + 1))
    end)
  end
  return value_of(claim.key)
end

-- A claim whose key another program holds. Only for a request that no holder blocks.
local function foreign_claim(request)
  for _, claim in ipairs(request.claims) do
    local is_shared = value_of(claim.key) == index and first(lane_of(claim.name) .. HOLDERS)
    if not is_shared and current_value(claim) then return claim end
  end
end

local function expiry_after(ttl)
  return math.min(now + ttl, FOREVER)
end

-- Makes `request` a holder until `expiry`, or moves the end of its hold there.
local function hold(request, expiry)
  local is_new = not request.held
  erase(request)
  for _, claim in ipairs(request.claims) do unpin(request, claim) end
  if is_new then
    request.held, request.fence, request.since, request.arrival = true, next_number(), now, nil
    -- A held lease does not wait for the process that took it.
    if request.value then request.owner = 'lease' end
  end
  request.expiry, checked[request.token] = expiry, true
  request.pinned_until = request.pins and expiry < FOREVER and expiry or nil
  save(request)
  for _, claim in ipairs(request.claims) do
    if is_new then set(claim.key, value_for(request, claim)) end
    fit_key(request, claim)
  end
end

-- For a waiter that was handed the lock and cannot be told. It holds no longer than it would have
-- stayed in the queue, as it may be dead, unless it asks again.
local function hold_briefly(waiter)
  waiter.missed_notice = true
  hold(waiter, now + math.min(waiter.ttl, WAITER_LIFE))
end

-- Drops up to `most` expired requests, so that those on names that nobody asks for again go too.
local function collect_garbage(most)
  if first_expiry and expiry_of(first_expiry) <= now then
    for _, member in ipairs(read('ZRANGEBYLEX', '[#', '(#' .. digits(now + 1), 'LIMIT', 0, most)) do
      live((select(2, expiry_of(member))))
    end
  end
end

-- The same for pins. Returns the keys that it may not touch, for a sweep.
local function expire_pins(most)
  local overdue = {}
  if horizon < FOREVER then return overdue end
  for _, member in ipairs(read('ZRANGEBYLEX', '[' .. PINS, '(' .. PINS .. digits(now + 1), 'LIMIT', 0, most)) do
    overdue[#overdue + 1] = expire_pin(member:sub(#PINS + 1))
  end
  return overdue
end

-- For the client: the dead holders, the keys for a sweep, and whether more has expired.
local function findings(overdue)
  local function expired(section) return read('ZLEXCOUNT', '[' .. section, '(' .. section .. digits(now + 1)) end
  local has_backlog = first_expiry and expiry_of(first_expiry) <= now and expired('#') > 0
    or horizon == FOREVER and expired(PINS) > #overdue
  return (recovered[1] or overdue[1] or has_backlog) and { recovered, overdue, has_backlog and 1 or 0 } or 0
end

