<?php

namespace BatonTests\Monitor;

use Baton\Monitor;
use Baton\RedisMutex;
use Baton\TimeoutException;
use BatonTests\Support\Cluster;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function Baton\all;
use function BatonTests\Support\isFree;
use function BatonTests\Support\until;

/** Finding the lock that is in the way, with no more than a Redis URL. */
final class FindingTest extends TestCase
{
    private static function start($url, ...$arguments)
    {
        return new Process(['baton', ...$arguments], false, ['BATON_REDIS' => $url]);
    }

    private static function output($url, ...$arguments)
    {
        ($command = self::start($url, ...$arguments))->wait();
        return $command->log();
    }

    private static function await(Process $command, $text)
    {
        until(fn () => $command->isSilent(0.01) && str_contains($command->log(), $text), $text);
    }

    public function testEveryPrefixIsFoundWithoutKeys()
    {
        $url = ($redis = new Redis())->url();
        $redis->call('EVAL', "for at = 1, 20000 do redis.call('SET', 'cache:' .. at, '') end", 0);
        $empty = "No lock is held or awaited in database 0 of the Redis at 127.0.0.1:$redis->port, under \"baton:\".\n";
        self::assertSame($empty, self::output($url, 'list'));
        self::await($watch = self::start($url, 'watch', '--hold', 0, '--interval', 0.02), 'Watching database 0');
        $prefixes = ['', 'a#baton#index:', 'laravel-database-baton:'];
        $guards = array_map(fn ($it) => (new RedisMutex($url, 'Shop/live/goods:1', prefix: $it))->acquire(), $prefixes);
        self::assertSame($prefixes, array_column(json_decode(self::output($url, 'list', '--json')), 'prefix'));
        self::assertStringContainsString('under "laravel-database-baton:":', self::output($url, 'list'));
        self::assertCount(1, json_decode(self::output($url, 'list', '--json', '--prefix', '')));
        self::await($watch, '"prefix":"laravel-database-baton:"');
        self::assertStringContainsString(
            'Did you mean "Shop/live/goods:1" with --prefix "laravel-database-baton:", held by pid',
            self::output($url, 'release', 'goods:1'),
        );
        self::assertSame([true, true, true], array_map(fn ($guard) => $guard->isHeld(), $guards));
        self::assertStringNotContainsString('cmdstat_keys', $redis->call('INFO', 'commandstats'));
        $redis->call('ACL', 'SETUSER', 'clerk', 'on', '>word', '+@all', '~baton:*', '~laravel-*');
        $allowed = json_decode(self::output("$url?username=clerk&password=word", 'list', '--json'));
        self::assertSame(['laravel-database-baton:'], array_column($allowed, 'prefix'));
        array_map(fn ($guard) => $guard->release(), $guards);

        $redis->call('ACL', 'SETUSER', 'default', '-scan');
        self::assertStringContainsString('so give --prefix', self::output($url, 'list'));
        self::assertStringContainsString('so give --prefix', self::output($url, 'list', '--json'));
        self::assertStringContainsString("\nbaton_redis_up 0\n", self::output($url, 'stats', '--prometheus'));
    }

    public function testPrefixesAreFoundOnEveryNodeOfACluster()
    {
        $url = ($cluster = new Cluster())->url();
        $guards = array_map(fn ($it) => (new RedisMutex($url, 'a', prefix: "found-$it:"))->acquire(), range(1, 9));
        $found = array_column(json_decode(self::output($url, 'list', '--json')), 'prefix');
        self::assertCount(count($guards), preg_grep('/^found-/', $found));
        array_map(fn ($guard) => $guard->release(), $guards);
    }

    /**
     * @testWith ["mutex"]
     *           ["redis"]
     *           ["directory"]
     */
    public function testTimeoutNamesTheClaimThatBlocks($kind)
    {
        $at = new Place($kind, Redis::shared()->url());
        $rule = fn ($user) => all($at->lock('catalog')->shared(), $at->lock('goods:1'), $at->lock("user:$user"));
        $holder = $this->holder(fn () => all($at->lock('catalog')->shared(), $at->lock('goods:1')));
        self::assertRefuses(TimeoutException::class, 'goods:1" is held', $rule(2), 0.01);
        self::release($holder);
        $this->holder(fn () => $at->lock('user')->wide());
        // Files tell only which of the caller's claims it is.
        $blocker = $kind === 'directory' ? 'user:2": held by pid' : 'user" is held';
        self::assertRefuses(TimeoutException::class, $blocker, $at->lock('user:2'), 0.01);
    }

    /**
     * @testWith ["mutex"]
     *           ["redis"]
     */
    public function testListingsReportsAndGaugesPointToTheClaimThatBlocks($kind)
    {
        $at = new Place($kind, $kind === 'redis' ? ($redis = new Redis())->url() : '');
        $checkout = fn () => all($at->lock('catalog')->shared(), $at->lock('goods:1'), $at->lock('z:' . getmypid()));
        $holder = $this->holder($checkout);
        $this->waiter($at->lock('goods:1'), $checkout);
        $this->waiter($at->lock('goods:1'), $checkout);
        $blocker = "{$at->scope}goods:1";
        $own = array_filter(Monitor::locks($at->url ?: null), fn ($it) => str_starts_with($it->name, $at->scope));
        $waiters = array_merge(...array_column($own, 'waiters'));
        self::assertSame(array_fill(0, 6, $blocker), array_column($waiters, 'blockedBy'));
        self::assertMatchesRegularExpression("/catalog +waits #1 .* $blocker +pid/", self::output($at->url, 'list'));

        self::await($watch = self::start($at->url, 'watch', '--hold', 0, '--interval', 0.02), "\"pid\":$holder->pid,");
        $watch->isSilent(0.2);
        $reports = array_map('json_decode', preg_grep("/\"pid\":$holder->pid,/", explode("\n", $watch->log())));
        self::assertSame([[$blocker, 2]], array_map(fn ($it) => [$it->name, $it->waiting], array_values($reports)));

        $metrics = self::output($at->url, 'stats', '--prometheus');
        $labels = sprintf($kind === 'redis' ? 'RedisMutex",%s",prefix="baton:' : 'Mutex",%s', 'pattern=".*goods:\*');
        foreach (['holders' => '1$', 'waiters' => '2$', 'oldest_hold_seconds' => '\d+\.\d'] as $gauge => $value) {
            self::assertMatchesRegularExpression("/^baton_{$gauge}{class=\"$labels\"} $value/m", $metrics);
        }
        $check = new Process(['sh', '-c', 'baton stats --prometheus | promtool check metrics'], false, [
            'BATON_REDIS' => $at->url,
        ]);
        self::assertSame(0, $check->wait(), $check->log());
    }

    public function testWaitersPointToTheOldestHoldAlsoThroughOtherWaiters()
    {
        $at = new Place('redis', ($redis = new Redis())->url());
        foreach ([5, 1, 9] as $id) {
            $this->holder(fn () => $at->lock("order:$id"));
        }
        $this->waiter($at->lock('order')->wide(), fn () => $at->lock('order')->wide());
        $this->contender(fn () => $at->lock('order:2'));
        $waiters = fn () => array_merge(...array_column(Monitor::locks($at->url), 'waiters'));
        until(fn () => count($waiters()) === 2);
        self::assertSame(array_fill(0, 2, "{$at->scope}order:5"), array_column($waiters(), 'blockedBy'));
    }

    public function testLeaseIsALongHoldOnlyWhileItIsAwaited()
    {
        $at = new Place('redis', ($redis = new Redis())->url());
        $at->lock('schedule')->lease(3600)->acquire();
        $guard = $at->lock('plain')->acquire();
        self::await($watch = self::start($at->url, 'watch', '--hold', 0, '--interval', 0.02), 'plain');
        self::assertStringNotContainsString('schedule', $watch->log());
        $this->contender(fn () => $at->lock('schedule'));
        self::await($watch, 'schedule');
        $guard->release();
    }

    public function testStatisticsSayThatTheyAreTheHostsAndOutlastRedis()
    {
        $url = ($redis = new Redis())->url();
        isFree(new RedisMutex($url, 'a'));
        self::assertMatchesRegularExpression('/this host.*by the table "/', self::output($url, 'stats'));
        $redis->process->kill();
        $metrics = self::output("$url?timeout=0.1", 'stats', '--prometheus');
        self::assertStringContainsString("\nbaton_redis_up 0\n", $metrics);
    }

    public function testAlertRulesFire()
    {
        $test = new Process(['promtool', 'test', 'rules', __DIR__ . '/alerts-test.yml']);
        self::assertSame(0, $test->wait(), $test->log());
    }
}
