<?php

declare(strict_types=1);

namespace BatonBench;

use BatonTests\Support\Redis;

/** What a Redis has done so far. Times are nanoseconds. */
final class Usage
{
    private function __construct(
        public readonly float $cpu,
        public readonly float $inScripts,
        public readonly int $commands,
    ) {
    }

    public static function of(Redis $redis): self
    {
        preg_match_all('/^cmdstat_eval(?:sha)?:calls=\d+,usec=(\d+)/m', $redis->call('INFO', 'commandstats'), $scripts);
        return new self(
            ($redis->info('used_cpu_user') + $redis->info('used_cpu_sys')) * 1e9,
            array_sum($scripts[1]) * 1000,
            (int) $redis->info('total_commands_processed'),
        );
    }

    public function since(self $then): self
    {
        return new self(
            $this->cpu - $then->cpu,
            $this->inScripts - $then->inScripts,
            $this->commands - $then->commands,
        );
    }
}
