-- The commands. ARGV is the caller's channel, whether an earlier call for the request went
-- unanswered, the command, the request's token, and the command's arguments.
-- Sending one twice does no more than sending it once, except for a forced release.

local commands = {}

-- A waiter that has not asked again for this many milliseconds is gone.
local WAITER_LIFE = 2000

-- A call that went unanswered may still be on its way. For this long it finds its request ended.
local TOMBSTONE_LIFE = 30000
local is_in_doubt = ARGV[2] == '1'

local function bury(token)
  save({ token = token, claims = {}, channel = '', arrival = 0, expiry = now + TOMBSTONE_LIFE, ended = true })
end

local function expiry_after(ttl)
  return math.min(now + ttl, FOREVER)
end

-- Four arguments for each claim from ARGV[from] on. The lock keys are in the same order.
local function read_claims(from)
  local claims, limits = {}, {}
  for at = from, #ARGV, 4 do
    local number = #claims + 1
    claims[number] = {
      key = KEYS[number + 1], name = ARGV[at], mode = tonumber(ARGV[at + 1]), wide = ARGV[at + 2] == '1' or nil,
    }
    limits[number] = tonumber(ARGV[at + 3])
  end
  return claims, limits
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

-- Asks for claims, and is also the heartbeat of a waiter and the confirmation of a hand-off.
function commands.acquire(beat, ttl, queue, arrival, nesting, owner, value, host, pid, file, line)
  collect_garbage()
  local request, limits = live(own_token), nil
  if not request then
    request = {
      token = own_token, owner = owner, value = value ~= '' and value or nil,
      frozen = nesting == 'owner' and owner or nesting == 'thread' and thread_of(owner) or nil,
      ttl = tonumber(ttl), since = now, host = host, pid = tonumber(pid), file = file, line = tonumber(line),
      -- A waiter that was taken for dead, or lost in a failover, keeps its place.
      arrival = tonumber(arrival) or math.huge,
    }
    request.claims, limits = read_claims(16)
  end
  if request.ended then return { 'busy', recovered } end
  request.doubted = request.doubted or is_in_doubt or nil

  local blocker, claim
  if not request.held then
    if not are_alone(request.claims) then blocker, claim = rules().obstacle(request) end
    claim = claim or foreign_claim(request)
  end
  if claim then
    if queue ~= '1' then return { 'busy', recovered, blocker and blocker.value and blocker.claims[1].key or nil } end
    if request.arrival == math.huge then
      for at, asked in ipairs(request.claims) do
        if is_full(asked, limits[at]) then return { 'full', recovered, at } end
      end
      request.arrival = next_number()
    end
    erase(request)
    request.channel, request.beat, request.expiry = ARGV[1], tonumber(beat), now + WAITER_LIFE
    save(request)
    admit_waiters()
  end
  if not claim or request.held then
    hold(request, expiry_after(request.ttl))
    return { 'granted', recovered, request.fence }
  end

  -- Only a scoped holder is sure to notify when it goes, and only until it expires.
  local quiet_for = blocker and blocker.held and not blocker.value and blocker.expiry - now or 0
  local lease_key = blocker and blocker.value and blocker.claims[1].key or nil
  return { 'queued', recovered, request.arrival, place_of(request, claim), quiet_for, lease_key }
end

function commands.renew()
  local request = live(own_token)
  if not (request and request.held) then return 0 end
  hold(request, expiry_after(request.ttl))
  return 1
end

-- Ends a hold or a wait. Returns whether it was still there.
function commands.release()
  local request = live(own_token)
  if request and request.ended then return 0 end
  if request then drop(request) end
  for at = 2, request and 0 or #KEYS do
    local value = value_of(KEYS[at])
    if value == own_token then delete(KEYS[at]) end
    if value == index then fit_shared_key({ key = KEYS[at], name = ARGV[at + 3] }) end
  end
  if is_in_doubt then bury(own_token) end
  return request and 1 or 0
end

-- Frees a name whose key has the value `owner`, or any value if that is empty.
function commands.release_key(name, owner)
  local value = value_of(KEYS[2])
  if not value or (owner ~= '' and value ~= owner) then return 0 end
  delete(KEYS[2])
  each(lane_of(name) .. HOLDERS, function(member)
    local holder = load(token_of(member))
    if holder then drop(holder) end
    if holder and holder.doubted then bury(holder.token) end
  end)
  freed[#freed + 1] = { name = name }
  return 1
end

function commands.refresh_key(name, owner, ttl)
  if value_of(KEYS[2]) ~= owner then return 0 end
  local expiry = expiry_after(tonumber(ttl))
  local holder = each(lane_of(name) .. HOLDERS, function(member) return live(token_of(member)) end)
  if holder then hold(holder, expiry) else expire(KEYS[2], expiry) end
  return 1
end
