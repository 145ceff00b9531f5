-- What every call carries. KEYS[1] is the index, and the other keys are the lock keys that the call
-- may touch. The reply is the server's time and the command's reply, which a late call lacks.

local call = redis.call
local index = KEYS[1]
local declared = {}
for at = 2, #KEYS do declared[KEYS[at]] = true end

local command, own_token = ARGV[1], ARGV[2]
-- Grows with each call under this token.
local serial = tonumber(ARGV[3])
-- An earlier call under this token went unanswered, and may still be on its way.
local is_in_doubt = ARGV[4] == '1'
-- For a call that could do harm if it came late: when its caller gives up.
local not_after = tonumber(ARGV[5])
-- Where the caller is notified; empty if it has no subscription.
local own_channel = ARGV[6]
-- Whether the server may evict keys that have a TTL.
local pins_keys = ARGV[7] == '1' or nil
-- Where the command's own arguments begin.
local ARGUMENTS = 8

