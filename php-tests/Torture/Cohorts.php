<?php

namespace BatonTests\Torture;

use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Torture\Nemesis\Servers;

/** Finds the members of cohorts in a server's indexes, so that a fault can meet one. */
final class Cohorts
{
    private const SCRIPT = "local pids = {} for _, index in ipairs(redis.call('KEYS', '*#baton#index*')) do "
        . "for _, record in ipairs(redis.call('ZRANGEBYLEX', index, '[R', '(S')) do "
        . 'local request = cmsgpack.unpack(record:sub(34)) '
        . "if request.claims[1] and request.claims[1].mode == 1000001 then pids[#pids + 1] = 'pid ' .. request.pid end "
        . 'end end return pids';

    /**
     * Stops one of the $processes while it is a member of a cohort, if it finds one.
     *
     * @param Process[] $processes
     */
    public static function stopMember(Redis $server, array $processes): ?Process
    {
        $members = array_intersect_key(array_column($processes, null, 'pid'), self::pids($server));
        $member = $members ? $members[array_rand($members)]->signal(Process::STOP) : null;
        if ($member && !isset(self::pids($server)[$member->pid])) {
            $member->signal(Process::CONTINUE);
            return null;
        }
        return $member;
    }

    /** As keys. */
    private static function pids(Redis $server): array
    {
        preg_match_all('/^pid (\d+)/m', Servers::ask($server, 'EVAL "' . self::SCRIPT . '" 0'), $found);
        return array_flip($found[1]);
    }
}
