-- Lock keys, and their expiry.
--
-- A lock key is a plain string: the holder's value, or the index's name for readers and permits.
-- Other programs set and delete such keys too, so the key has the last word.
--
-- Where a key with a TTL could be evicted, it is *pinned*: it has none, and a *pin* in the index
-- says when it is to go. The pin outlasts the request, so that the key also goes if the request
-- is dropped by a call that may not touch it.
--
-- Provides: `value_of`, `set`, `delete`, `expiries`, `fit_key`, `fit_shared_key`,
--   `pins_of`, `unpin`, `write_keys`.

local values = {}
-- Keys are written last, once the index accounts for them. And while a Cluster moves their slot,
-- a key that has been deleted cannot be set again.
local expiries, is_changed = {}, {}

-- false for no key; an error table for a key of another type.
local function value_of(key)
  if values[key] == nil then values[key] = redis.pcall('GET', key) end
  return values[key]
end

local function set(key, value)
  values[key], is_changed[key] = value, true
end

local function delete(key)
  values[key], is_changed[key] = false, true
end

local function write_keys()
  for at = 2, #KEYS do
    local key = KEYS[at]
    local value, expiry = values[key], expiries[key]
    if not is_changed[key] then
      -- A renewal sets nothing, since Redis refuses that when it is out of memory.
      if expiry then expire(key, expiry) end
    elseif not value then
      redis_call('DEL', key)
    elseif expiry < FOREVER then
      redis_call('SET', key, value, 'PX', string.format('%d', expiry - now))
    else
      redis_call('SET', key, value)
    end
    -- A key may be declared twice.
    is_changed[key], expiries[key] = nil, nil
  end
end

-- The key of readers and permits lasts as long as the last of them.
local function fit_shared_key(claim)
  local longest = final(lane_of(claim.name) .. HOLDERS)
  local expiry = longest and select(2, parse(longest))
  if not longest or expiry <= now then return delete(claim.key) end
  local holder = horizon == FOREVER and load(token_of(longest)) or requests[token_of(longest)]
  expiries[claim.key] = holder and holder.pinned_until and FOREVER or expiry
end

local function pins_of(name)
  return 'P' .. encode(name) .. '\0\0'
end

local function pin_of(request, claim)
  return pin_members(request.pinned_until, claim.key, claim.name, value_for(request, claim), request.token, encode(claim.name))
end

local function unpin(request, claim)
  if request.pinned_until then remove_pin(pin_of(request, claim)) end
end

-- Gives the key of a holder's claim the holder's expiry.
local function fit_key(holder, claim)
  if holder.pinned_until then add_pin(pin_of(holder, claim)) end
  if claim.mode ~= EXCLUSIVE then return fit_shared_key(claim) end
  expiries[claim.key] = holder.pinned_until and FOREVER or holder.expiry
end

