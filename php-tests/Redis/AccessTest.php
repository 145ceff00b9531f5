<?php

namespace BatonTests\Redis;

use Baton\RedisMutex;
use Baton\UnavailableException;
use BatonTests\Support\Place;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function Baton\all;
use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;

/** Passwords, ACLs, sockets and proxies. */
final class AccessTest extends TestCase
{
    private const PASSWORD = 'p@ss#w/rd%';

    private function assertHandsOver(Place $at)
    {
        $holder = $this->holder(fn () => $at->mortal());
        $waiter = $this->waiter($at->lock(), fn () => $at->lock()->shared());
        self::release($holder);
        self::assertSame('in', $waiter->next());
        self::assertFalse(isFree($at->lock()));
        self::release($waiter);
        self::assertTrue(all($at->lock()->wide(), $at->lock('b'))->synchronized(fn ($guard) => $guard->isHeld()));
    }

    public function testEveryUrlFormReachesTheSameLock()
    {
        $redis = new Redis(password: self::PASSWORD);
        [$plain, $encoded, $port] = [self::PASSWORD, rawurlencode(self::PASSWORD), $redis->port];
        $guard = ( new RedisMutex("redis://:$plain@127.0.0.1:$port/3", 'a') )->acquire();
        $urls = [
            "redis://default:$encoded@localhost:$port/3",
            " tcp://127.0.0.1:$port?password=$encoded&database=3\n",
            "unix://:$plain@$redis->directory/redis.sock?db=3",
            ...( @stream_socket_client("tcp://[::1]:$port") ? ["redis://$encoded@[::1]:$port/3/"] : [] ),
        ];
        foreach ($urls as $url) {
            self::assertFalse(isFree(new RedisMutex($url, 'a')), $url);
            self::assertSame(1, ( new RedisMutex($url, 'a') )->synchronized(fn () => 1, 0));
        }
        self::assertTrue(isFree(new RedisMutex("redis://:$plain@127.0.0.1:$port", 'a')));
        self::assertRefuses(UnavailableException::class, 'needs a password', new RedisMutex($redis->url(), 'a'));
        $tooHigh = new RedisMutex("redis://:$plain@127.0.0.1:$port/99", 'a');
        self::assertRefuses(UnavailableException::class, 'out of range', $tooHigh);
    }

    public function testPasswordReachesNoMessageTraceOrDump()
    {
        $redis = new Redis(password: 'right');
        $port = $redis->port;
        $child = $this->spawn(function () use ($port) {
            $url = 'redis://:' . strrev('2retnuh') . "@127.0.0.1:$port";
            $mistakes = [
                fn () => ( new RedisMutex($url, 'a') )->synchronized('time'),
                fn () => new RedisMutex("$url/x", 'a'),
                fn () => new RedisMutex($url),
                fn () => new RedisMutex($url, ''),
                fn () => new RedisMutex($url, 'a', 'soon'),
                fn () => PHP_VERSION_ID < 80200 ? throw new \Error() : new RedisMutex(url: $url, ttl: 1),
            ];
            foreach ($mistakes as $mistake) {
                $thrown = thrown($mistake);
                print_r([$thrown->getMessage(), $thrown->getTrace()[0], (string) $thrown]);
            }
            echo thrown(fn () => new RedisMutex("rediss://x?passphrase=" . strrev('2retnuh') . '%00', 'a'));
            var_dump($lock = new RedisMutex($url, 'a'), (array) $lock->lease(1));
        }, ['zend.exception_ignore_args' => 0, 'zend.exception_string_param_max_len' => 1000]);
        self::assertSame(0, $child->wait(), $child->log());
        self::assertStringContainsString('refused the user name or password', $child->log());
        self::assertStringNotContainsString('hunter2', $child->log());
    }

    public static function acls()
    {
        preg_match('/^ACL SETUSER baton on >\S+ (.*)$/m', file_get_contents(__DIR__ . '/../../docs/redis.md'), $found);
        yield 'the documented minimum' => [$found[1], 0];
        yield 'no channels' => ['~* resetchannels +@all', null];
        yield 'no pub/sub and nothing dangerous' => ['~* +@all -@pubsub -@dangerous', null];
    }

    /** @dataProvider acls */
    public function testAclUser($rules, $denials)
    {
        $redis = new Redis();
        // Before 6.2, channels are open to all.
        $rules = $redis->isAtLeast('6.2') ? $rules : preg_replace('/ (resetchannels|&\S+)/', '', $rules);
        self::assertSame('OK', $redis->call('ACL', 'SETUSER', 'shop', 'on', '>secret', ...explode(' ', $rules)));
        $this->assertHandsOver($at = new Place('redis', "redis://shop:secret@127.0.0.1:$redis->port/1"));
        self::assertTrue(( $lease = $at->lock()->lease(null) )->tryAcquire() && $lease->refresh() && $lease->release());
        $denials === null || self::assertSame([], $redis->call('ACL', 'LOG'));
    }

    public function testServerWithoutPubSubOrHello()
    {
        $hidden = array_map(fn ($name) => "rename-command $name \"\"", [
            'HELLO',
            'SUBSCRIBE',
            'PUBLISH',
            'INFO',
            'WAIT',
        ]);
        $redis = new Redis(implode("\n", $hidden));
        $this->assertHandsOver(new Place('redis', $redis->url()));
    }

    public function testProxyThatHangsUpOnUnknownCommands()
    {
        $proxy = new Proxy(Redis::shared());
        $proxy->fail(closeOn: '/\*\d\r\n\$\d\r\n(HELLO|INFO|TIME|SUBSCRIBE|WAIT)\r/');
        self::assertRefuses(UnavailableException::class, 'proxy=1', new RedisMutex($proxy->url(), 'a'));
        $this->assertHandsOver(new Place('redis', $proxy->url('?proxy=1')));
    }
}
