-- The constants of the format, the time, and the header of the index.
--
-- Provides: every local below.

local HEADER = '!1:'
-- A number has this many digits. tostring() would round it.
local DIGITS, NUMBER = 16, '%016d'
-- The expiry that never comes. Pins sort there, so that the index lasts as long as they do.
local FOREVER, PINS = 9e15, '#9000000000000000~'
-- A lane's member ends in its side, a number, a token and a mode. These count back from its end.
local SIDE_AT, TOKEN_AT, MODE_AT = -56, -39, -7
local HOLDERS, WAITERS = 'h', 'w'
-- The first half of a token names its thread, or its group.
local HALF = 16
-- To earlier releases the members of a cohort hold permits, of a number that no user can ask for.
local SHARED, EXCLUSIVE, COHORT = 0, 1, 1000001
-- The first byte of a request's member, and where its fields begin.
local RECORD, RECORD_AT = 82, 34
-- From these bytes up, the first digit of a token's second half says that it has a group ('8'), and
-- that it is fair too ('c').
local GROUPED, FAIR = 56, 99
local MOST_MEMBERS = 32
-- A waiter that has not asked again for this many milliseconds is gone, unless it gave a longer `life`.
local WAITER_LIFE, LONGEST_LIFE = 2000, 21500
-- How many members one search reads at first, and how many expired requests a lock clears on its way.
local BATCH = 32

local time = redis_call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Numbers go to Redis as strings, which spares it formatting them.
local top = redis_call('ZRANGE', index, '0', '3')
local header, first_expiry = top[1], top[2]
if header and header:sub(1, #HEADER) ~= HEADER then
  return redis.error_reply('BATON its keys have a format that this Baton does not know. Upgrade Baton')
end

local last_number = header and tonumber(header:sub(#HEADER + 1, -DIGITS - 1)) or 0
-- When the index expires.
local horizon = header and tonumber(header:sub(-DIGITS)) or 0

-- The two members of the pin that stands in for the TTL of `key`.
local function pin_members(expiry, key, name, value, token, encoded_name)
  local pin = string.format(NUMBER, expiry) .. cmsgpack.pack({ key, name, value, token }) .. '.'
  return PINS .. pin, 'P' .. (encoded_name or name) .. '\0\0' .. pin
end

