<?php

// An optimistic update with WATCH, on the Redis at REDIS_URL. It needs phpredis.
// With --unlocked a conflict is dropped, as when nothing retries.

declare(strict_types=1);

namespace BatonExamples;

use Baton\ConflictException;
use Baton\RedisMutex;

require __DIR__ . '/support/example.php';
require __DIR__ . '/support/parallel.php';

$url = getenv('REDIS_URL') ?: exit("Set REDIS_URL, such as redis://127.0.0.1:6379\n");
$connect = static function () use ($url): \Redis {
    $redis = new \Redis();
    $redis->connect((string) parse_url($url, PHP_URL_HOST), (int) parse_url($url, PHP_URL_PORT) ?: 6379);
    return $redis;
};
$connect()->set('example:points', '0');

inParallel(8, static fn (): \Closure => static function () use ($url, $connect): void {
    $redis = $connect();
    $addPoint = static function () use ($redis): bool {
        $redis->watch('example:points');
        $points = (int) $redis->get('example:points');
        usleep(300);
        $redis->multi();
        $redis->set('example:points', (string) ( $points + 1 ));
        return (bool) $redis->exec();
    };
    $lock = new RedisMutex($url, 'example:points');
    for ($i = 0; $i < 25; $i++) {
        isUnlocked()
            ? $addPoint()
            : $lock->optimistic(static fn (): bool => $addPoint() ?: throw new ConflictException());
    }
});

report('Points', (int) $connect()->get('example:points'), 200);
