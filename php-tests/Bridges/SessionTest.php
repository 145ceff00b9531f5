<?php

namespace BatonTests\Bridges;

use Baton\LockLostException;
use Baton\Locks;
use Baton\Session\LockingHandler;
use Baton\TimeoutException;
use BatonTests\Bridges\Support\SessionFiles;
use BatonTests\Support\Fpm;
use BatonTests\Support\Redis;
use BatonTests\Support\Script;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

final class SessionTest extends TestCase
{
    /** Headers cannot follow what say() prints. */
    private const CLI = ['session.use_cookies' => 0, 'session.cache_limiter' => '', 'session.use_strict_mode' => 1]
        + ['session.gc_probability' => 0];

    private $directory;
    private $config;

    protected function setUp(): void
    {
        self::needs(extension_loaded('session'), 'a PHP with sessions');
        $this->directory = scratch();
        $this->config = ['namespace' => basename($this->directory) . '/'];
        file_put_contents("$this->directory/known", 'count|i:0;');
    }

    /**
     * @testWith ["local", 0, true]
     *           ["local", 1, false]
     *           ["redis", 1, true]
     *           ["redis", 0, false]
     */
    public function testSixtyParallelRequestsKeepEveryUpdate($driver, $isStrict, $closesAtShutdown)
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        [$directory, $fpm] = [$this->directory, new Fpm(8, ini: ['session.use_strict_mode' => $isStrict])];
        $config = $this->config + ['driver' => $driver, 'url' => Redis::shared()->url()];
        $script = Script::write(function () use ($directory, $config, $closesAtShutdown) {
            $handler = new LockingHandler(new SessionFiles($directory), new Locks($config));
            session_set_save_handler($handler, $closesAtShutdown);
            session_id('known');
            session_start();
            // One that only reads is written back by a handler with no updateTimestamp().
            isset($_GET['reads']) || $_SESSION['count']++;
        });
        $requests = array_map(fn ($at) => $fpm->start($script, $at % 3 ? '/' : '/?reads'), range(1, 90));
        self::assertSame(array_fill(0, 90, [200, '']), array_map($fpm->finish(...), $requests));
        self::assertStringEqualsFile("$directory/known", 'count|i:60;');
    }

    public function testRequestThatWaitedThroughALoginDoesNotReviveTheOldSession()
    {
        [$directory, $config, $locks] = [$this->directory, $this->config, new Locks($this->config)];
        $request = function () use ($directory, $config) {
            session_set_save_handler(new LockingHandler(new SessionFiles($directory), new Locks($config)));
            session_id('known');
            session_start();
            say([session_id(), $_SESSION]);
            hear();
            session_regenerate_id(true);
            say(session_id());
            hear();
            session_write_close();
            say();
            hear();
        };
        $login = $this->spawn($request, self::CLI);
        self::assertSame(['known', ['count' => 0]], $login->next());
        [$old] = array_column($locks->statuses(), 'name');
        self::assertStringNotContainsString('known', $old);
        $late = $this->spawn($request, self::CLI);
        until(fn () => count($locks->statuses()[0]->waiters) === 1, 'the second request to wait');

        $new = $login->tell()->next();
        [$id, $data] = $late->next();
        self::assertNotContains($id, ['known', $new]);
        self::assertSame([], $data);
        $late->kill();
        self::assertCount(1, until(fn () => count($locks->statuses()) === 1 ? $locks->statuses() : null)[0]->holders);
        self::assertNotSame($old, $locks->statuses()[0]->name);
        $login->tell()->next();
        self::assertSame([], $locks->statuses());
        self::assertStringEqualsFile("$directory/$new", 'count|i:0;');
    }

    /**
     * @testWith [0]
     *           [1]
     */
    public function testTimeoutKeepsTheUsersCookieAndHidesItsValue($isStrict)
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        [$directory, $config] = [$this->directory, $this->config];
        $request = function () use ($directory, $config) {
            session_set_save_handler(new LockingHandler(new SessionFiles($directory), new Locks($config), 0.05));
            $_COOKIE[session_name()] = 'known';
            $thrown = thrown(session_start(...));
            $seen = [$thrown ? $thrown::class : null, str_contains("$thrown", 'known'), session_status()];
            return PHP_SAPI === 'cli' ? say() ?? hear() : [...$seen, preg_grep('/^Set-Cookie/', headers_list())];
        };
        $ini = ['session.use_strict_mode' => $isStrict, 'zend.exception_ignore_args' => (int) (PHP_VERSION_ID < 80200)];
        [$holder, $fpm] = [$this->spawn($request), new Fpm(ini: $ini)];
        $holder->next();
        self::assertSame([TimeoutException::class, false, PHP_SESSION_NONE, []], $fpm->run($request));
        $holder->tell()->wait();
        self::assertSame([null, false, PHP_SESSION_ACTIVE, []], $fpm->run($request));
    }

    public function testRequestThatLostItsLockWritesNothing()
    {
        [$directory, $redis] = [$this->directory, new Redis()];
        $config = ['driver' => 'redis', 'url' => $redis->url()];
        $request = $this->spawn(function () use ($directory, $config) {
            session_set_save_handler(new LockingHandler(new SessionFiles($directory), new Locks($config)));
            session_id('known');
            session_start();
            $_SESSION['count'] = 1;
            say() ?? hear();
            say(thrown(session_write_close(...))::class);
        }, self::CLI);
        $request->next();
        $redis->call('FLUSHALL');
        self::assertSame(LockLostException::class, $request->tell()->next());
        $request->wait();
        self::assertStringEqualsFile("$directory/known", 'count|i:0;');
    }

    public function testEveryWayToEndASessionReleasesIt()
    {
        [$directory, $config] = [$this->directory, $this->config];
        $request = $this->spawn(function () use ($directory, $config) {
            $inner = new class ($directory) extends SessionFiles {
                public function write($id, $data): bool
                {
                    return isset($_SESSION['fails']) ? throw new \RuntimeException() : parent::write($id, $data);
                }

                public function gc($age): int
                {
                    throw new \RuntimeException();
                }
            };
            session_set_save_handler(new LockingHandler($inner, $locks = new Locks($config)));
            $endings = [
                'session_write_close',
                'session_abort',
                fn () => session_reset() && session_create_id() && session_regenerate_id() && session_write_close(),
                fn () => ($_SESSION['fails'] = true) && thrown(session_write_close(...)),
                fn () => session_abort() && session_start(['read_and_close' => true]),
                fn () => thrown(session_gc(...)) && $locks->statuses() && session_write_close(),
                'session_destroy',
            ];
            foreach ($endings as $end) {
                session_id('known');
                session_start();
                $counts[] = [count($locks->statuses()), $end() ? count($locks->statuses()) : 'failed'];
            }
            say($counts);
        }, self::CLI);
        self::assertSame(array_fill(0, 7, [1, 0]), $request->next());
    }

    public function testInnerHandlerMakesAndJudgesIdsAndWritesLazily()
    {
        [$directory, $config] = [$this->directory, $this->config];
        $request = $this->spawn(function () use ($directory, $config) {
            $inner = new class ($directory) extends SessionFiles implements
                \SessionIdInterface,
                \SessionUpdateTimestampHandlerInterface
            {
                public $touched = [];

                // phpcs:ignore PSR1.Methods.CamelCapsMethodName
                public function create_sid(): string
                {
                    return 'made';
                }

                public function validateId($id): bool
                {
                    return $id === 'empty';
                }

                public function updateTimestamp($id, $data): bool
                {
                    return (bool) $this->touched[] = $id;
                }
            };
            session_set_save_handler(new LockingHandler($inner, new Locks($config)));
            copy("$directory/known", "$directory/made");
            foreach (['empty', 'known'] as $id) {
                session_id($id);
                session_start();
                $ids[] = session_id();
                session_write_close();
            }
            say([$ids, $inner->touched]);
        }, self::CLI);
        self::assertSame([['empty', 'made'], ['made']], $request->next());
    }

    public function testWrapsAHandlerThatIsBuiltIntoPhp()
    {
        [$directory, $config] = [$this->directory, $this->config];
        $request = $this->spawn(function () use ($config) {
            session_set_save_handler(new LockingHandler(new \SessionHandler(), new Locks($config)));
            foreach (range(1, 3) as $visit) {
                session_start();
                $_SESSION['count'] = ($_SESSION['count'] ?? 0) + 1;
                $visit === 2 && session_regenerate_id(true);
                session_write_close();
            }
            say(session_id());
        }, ['session.save_path' => $directory] + self::CLI);
        self::assertStringEqualsFile("$directory/sess_{$request->next()}", 'count|i:3;');
    }
}
