<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use think\cache\driver\Redis;

/** @internal ThinkPHP's Cache, with Redis stores that spare the locks. */
class Cache extends \think\Cache
{
    protected function resolveClass(string $type): string
    {
        $class = parent::resolveClass($type);
        return strcasecmp(ltrim($class, '\\'), Redis::class) === 0 ? RedisCache::class : $class;
    }
}
