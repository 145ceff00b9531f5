<?php

namespace BatonTests\Redis;

use Baton\LockLostException;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;
use BatonTests\Support\Twemproxy;

use function BatonTests\Support\isFree;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** What Baton finds out about a server: its version, its role, its clock, and what a proxy hides. */
final class ServerTest extends TestCase
{
    public function testOlderVersionIsNamed()
    {
        $proxy = new Proxy(Redis::shared());
        $proxy->fail(rewrite: ['/redis_version:\d/' => 'redis_version:5']);
        $lock = (new Place('redis', $proxy->url()))->lock();
        $refusal = self::assertRefuses(UnavailableException::class, '6.0 or later', $lock);
        self::assertStringContainsString('version 5.', $refusal->getMessage());
    }

    public function testBusyServerIsWaitedForAndNotTakenToLackAnything()
    {
        $redis = new Redis('lua-time-limit 10');
        $replica = $redis->replica();
        $at = new Place('redis', $redis->url() . '?timeout=0.6');
        $spinner = stream_socket_client("tcp://127.0.0.1:$redis->port");
        fwrite($spinner, "EVAL \"while true do end\" 0\r\n");
        until(fn () => str_starts_with($redis->call('PING'), 'BUSY'));
        self::assertRefuses(UnavailableException::class, 'BUSY', $at->lock(), 0);
        $patient = $this->contender(fn () => $at->lock('b'));
        self::assertTrue($patient->isSilent(0.9));
        $redis->call('SCRIPT', 'KILL');
        self::assertSame('in', $patient->next());

        self::assertTrue(isFree($at->lock()));
        self::assertCount(2, $redis->call('PUBSUB', 'CHANNELS'));
        $replica->process->signal(Process::STOP);
        $refusal = thrown(fn () => isFree($at->lock()))?->getMessage();
        self::assertStringContainsString('replicas acknowledged', $refusal ?? $redis->process->log());
    }

    public function testPassingErrorForAQuestionIsNoAnswer()
    {
        $proxy = new Proxy(Redis::shared());
        $proxy->fail(rewrite: ['/[=$]\d+\r\n(txt:)?# Memory.*?\r\n\r\n/s' => "-ERR temporary failure\r\n"]);
        $lock = (new Place('redis', $proxy->url()))->lock();
        self::assertRefuses(UnavailableException::class, 'temporary failure', $lock);
        $proxy->fail();
        self::assertTrue(isFree($lock));
    }

    public function testPrimaryThatIsDemotedBehindAMovingAddressIsLeft()
    {
        $old = new Redis();
        $new = $old->replica();
        $proxy = new Proxy($old);
        $at = new Place('redis', $proxy->url('?replicas=1'));
        self::assertTrue(isFree($at->lock()));
        $new->call('REPLICAOF', 'NO', 'ONE');
        $old->call('REPLICAOF', '127.0.0.1', $new->port);
        $proxy->moveTo($new);
        $new->awaitReplicas(1);
        self::assertSame(1, $at->lock()->synchronized(fn () => $new->call('EXISTS', $at->key())));
    }

    /**
     * @testWith ["lock_", true]
     *           ["{lock}_", false]
     */
    public function testProxyThatWouldPutKeysWhereOthersDoNotLookIsRefused($prefix, $honoursTags)
    {
        $proxy = new Twemproxy(2, $honoursTags);
        $at = new Place('redis', $proxy->url(), ['prefix' => $prefix]);
        self::assertRefuses(UnavailableException::class, 'hash tag in $prefix', $at->lock());
        self::assertThrows(UnavailableException::class, 'hash tag', $at->lock()->lease(1)->forceRelease(...));
    }

    /**
     * @testWith ["lock_", 1]
     *           ["{lock}_", 2]
     */
    public function testProxyThatKeepsKeysTogetherExcludesOtherClients($prefix, $shards)
    {
        $proxy = new Twemproxy($shards);
        $at = new Place('redis', $proxy->url(), ['prefix' => $prefix]);
        foreach (range(1, 12) as $name) {
            self::assertFalse($at->lock($name)->synchronized(fn () => $proxy->setNx($at->key($name))));
            self::assertSame([true, false], [$proxy->setNx($at->key($name)), isFree($at->lock($name))]);
        }
    }

    public function testProxyThatHangsUpOnWhatAnOptionNeedsIsExplained()
    {
        $proxy = new Twemproxy(1);
        foreach (['&database=2', '&replicas=1'] as $option) {
            $lock = (new Place('redis', $proxy->url() . $option))->lock();
            self::assertRefuses(UnavailableException::class, 'lack SELECT', $lock);
        }
    }

    public function testPolicyAndReplicasAreSeenThroughAProxy()
    {
        $proxy = new Twemproxy(1, config: "maxmemory 8mb\nmaxmemory-policy allkeys-lru");
        $at = new Place('redis', $proxy->url());
        self::assertRefuses(UnavailableException::class, 'allkeys-lru', $at->lock());
        $replica = $proxy->shards[0]->replica();
        self::assertRefuses(UnavailableException::class, '?replicas=0', $at->via("$at->url&allow_eviction=1")->lock());
        self::assertTrue(isFree($at->via("$at->url&allow_eviction=1&replicas=0")->lock()));
    }

    public function testScriptsThatMayNotAskForInfoStillLock()
    {
        $redis = new Redis();
        $at = new Place('redis', $redis->userUrl('-info') . '?proxy=1');
        self::assertSame(-1, $at->lock()->synchronized(fn () => $redis->call('TTL', $at->key())));
    }

    /** A server, and a function that sets its clock. */
    private static function withClock()
    {
        self::needs($library = current(glob('/usr/lib/*/faketime/libfaketimeMT.so.1')), 'faketime');
        $file = scratch() . '/clock';
        file_put_contents($file, '+0');
        $settings = ["FAKETIME_TIMESTAMP_FILE=$file", 'FAKETIME_NO_CACHE=1', 'FAKETIME_DONT_FAKE_MONOTONIC=1'];
        // jemalloc asks for the time while faketime, which allocates, is being loaded.
        $redis = new Redis(wrapper: ['env', "LD_PRELOAD=$library libc.so.6", ...$settings]);
        return [$redis, function ($offset) use ($redis, $file) {
            file_put_contents("$file.new", sprintf('%+d', $offset)) && rename("$file.new", $file);
            until(fn () => abs($redis->call('TIME')[0] - time() - $offset) < 5, 'the clock to be set');
        }];
    }

    public function testClockThatJumpsAheadIsNamedToTheHolder()
    {
        [$redis, $setClock] = self::withClock();
        $lock = (new Place('redis', $redis->url()))->lock();
        $lost = self::assertThrows(LockLostException::class, '', fn () => $lock->synchronized(fn () => $setClock(60)));
        self::assertMatchesRegularExpression('/clock of Redis jumped (59|60)\S* s ahead/', $lost->getMessage());
        $setClock(120);
        self::assertTrue(isFree($lock));
    }

    public function testClockThatStepsBackIsNamedToThoseWhoWaitForADeadHolder()
    {
        [$redis, $setClock] = self::withClock();
        $at = new Place('redis', $redis->url());
        $this->vanish(fn () => $at->lock());
        $timeout = thrown(fn () => $at->lock()->synchronized('time', 0));
        self::assertStringNotContainsString('clock', $timeout->getMessage());
        $setClock(-3600);
        self::assertRefuses(TimeoutException::class, 'clock of Redis has stepped back', $at->lock(), 0);
    }
}
