-- The script's input. Its files are one chunk, in the order that script.rs gives, and each says
-- what it provides to those after it. They use no other local of each other.
--
-- Provides: every local below.

local redis_call = redis.call
-- KEYS[1] is the index. The others are the lock keys that the call may touch.
local index = KEYS[1]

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
-- The command's own arguments, by name. Times are in milliseconds.
local arguments = cmsgpack.unpack(ARGV[8])
-- ARGV[9] has the entries of a second map, of `arguments.field_count` entries: what the client knows of
-- a request. The short paths store it without reading it.

