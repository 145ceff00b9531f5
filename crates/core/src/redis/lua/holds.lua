-- Lock keys, and telling the living requests from the dead.
--
-- A lock key is a plain string: the holder's value, or the index's name for readers and permits.
-- Other programs set and delete such keys too, so the key has the last word.

local own_token = ARGV[4]
local values, declared, checked = {}, {}, {}
for at = 2, #KEYS do declared[KEYS[at]] = true end

-- The claims that ended in this call, whose waiters are yet to be admitted.
local freed = {}
-- The holders that this call found dead, each as a name and a process.
local recovered = {}

local function process_of(request)
  return { request.host, request.pid, request.file, request.line, now - request.since }
end

-- false for no key; an error table for a key of another type.
local function value_of(key)
  if values[key] == nil then values[key] = redis.pcall('GET', key) end
  return values[key]
end

local function thread_of(owner)
  return owner:sub(1, 16)
end

local function value_for(request, claim)
  return claim.mode == EXCLUSIVE and (request.value or request.token) or index
end

local function delete(key)
  call('DEL', key)
  values[key] = false
end

-- The key of readers and permits lasts as long as the last of them.
local function fit_shared_key(claim)
  local longest = final(lane_of(claim.name) .. HOLDERS)
  if longest then expire(claim.key, (select(2, parse(longest)))) else delete(claim.key) end
end

local function drop(request)
  erase(request)
  requests[request.token] = false
  for _, claim in ipairs(request.claims) do
    freed[#freed + 1] = claim
    if request.held and declared[claim.key] and value_of(claim.key) == value_for(request, claim) then
      if claim.mode == EXCLUSIVE then delete(claim.key) else fit_shared_key(claim) end
    end
  end
end

local function has_its_keys(holder)
  for _, claim in ipairs(holder.claims) do
    if declared[claim.key] and value_of(claim.key) ~= value_for(holder, claim) then return false end
  end
  return true
end

-- When in doubt, as for a user who may not ask, a waiter is connected.
local function is_connected(waiter)
  return waiter.channel == '' or waiter.token == own_token
    or redis.pcall('PUBSUB', 'NUMSUB', waiter.channel)[2] ~= 0
end

local function is_alive(request)
  return request.expiry > now and (request.held and has_its_keys or is_connected)(request)
end

-- The request, unless it has ended; then it is dropped.
local function live(token)
  local request = load(token)
  if request and not checked[token] then
    checked[token] = true
    if not is_alive(request) then
      if request.held and request.expiry <= now and not request.value then
        recovered[#recovered + 1] = { request.claims[1].name, process_of(request) }
      end
      return drop(request)
    end
  end
  return request
end

-- A claim whose key another program holds. Only for a request that no holder blocks.
local function foreign_claim(request)
  for _, claim in ipairs(request.claims) do
    local value = value_of(claim.key)
    if value and not (value == index and first(lane_of(claim.name) .. HOLDERS)) then return claim end
  end
end

-- Makes `request` a holder until `expiry`, or moves the end of its hold there.
local function hold(request, expiry)
  local is_new = not request.held
  erase(request)
  if is_new then
    request.held, request.fence, request.since, request.arrival = true, next_number(), now, nil
    -- A held lease does not wait for the process that took it.
    if request.value then request.owner = 'lease' end
  end
  request.expiry, checked[request.token] = expiry, true
  save(request)
  for _, claim in ipairs(request.claims) do
    values[claim.key] = value_for(request, claim)
    -- A renewal sets nothing, since Redis refuses that when it is out of memory.
    if is_new then call('SET', claim.key, values[claim.key], 'PXAT', string.format('%d', expiry)) end
    if claim.mode ~= EXCLUSIVE then
      fit_shared_key(claim)
    elseif not is_new or expiry == FOREVER then
      expire(claim.key, expiry)
    end
  end
end

-- Drops a few expired requests, so that those on names that nobody asks for again go too.
local function collect_garbage()
  if first_expiry and tonumber(first_expiry:sub(2, 17)) <= now then
    for _, member in ipairs(read('ZRANGEBYLEX', '[#', '(#' .. digits(now + 1), 'LIMIT', 0, 32)) do
      live(member:sub(18))
    end
  end
end
