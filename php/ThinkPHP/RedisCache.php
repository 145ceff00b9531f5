<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Support\CacheFlush;
use think\cache\driver\Redis;
use think\Container;

/** ThinkPHP's Redis store, which leaves Baton's locks alone when it is cleared. */
class RedisCache extends Redis
{
    public function clear(): bool
    {
        try {
            $settings = Container::getInstance()->get(Settings::class)->toArray();
        } catch (\InvalidArgumentException) {
            // With such settings no lock is ever taken.
            $settings = [];
        }
        $flush = CacheFlush::neededIn((int) $this->options['select'], $settings);
        if ($flush === null) {
            return parent::clear();
        }
        $flush->run($this->handler(), (string) $this->options['prefix']);
        return true;
    }
}
