<?php

namespace BatonTests\Contract;

use Baton\TimeoutException;
use BatonTests\Support\Fpm;
use BatonTests\Support\Script;

use function BatonTests\Support\isFree;
use function BatonTests\Support\now;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

trait UnderFpm
{
    private function fpm()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        return new Fpm();
    }

    /** @dataProvider endings */
    public function testWorkerLivesOnAndHoldsNothing($ending)
    {
        [$at, $fpm] = [$this->at, $this->fpm()];
        $worker = $fpm->run(fn () => getmypid());
        $response = $fpm->run(function () use ($at, $ending) {
            $GLOBALS['guard'] = $at->lock('guard')->acquire();
            $GLOBALS['fiber'] = new \Fiber(fn () => $at->lock('fiber')->synchronized(fn () => \Fiber::suspend()));
            $GLOBALS['fiber']->start();
            $at->lock()->synchronized(fn () => Ending::by($ending));
            return 42;
        });
        self::assertNotSame(42, $response);
        foreach (['a', 'guard', 'fiber'] as $name) {
            self::assertTrue(isFree($at->lock($name)), $name);
        }
        self::assertSame($worker, $fpm->run(fn () => $at->lock()->synchronized(fn () => getmypid())));
    }

    public function testGuardInACycleEndsWithTheRequest()
    {
        [$at, $fpm] = [$this->at, $this->fpm()];
        self::assertTrue($fpm->run(function () use ($at) {
            $cycle = new \stdClass();
            [$cycle->self, $cycle->guard] = [$cycle, $at->lock()->acquire()];
            register_shutdown_function(fn () => $GLOBALS['late'] = $at->lock('late')->acquire());
            return $cycle->guard->isHeld();
        }));
        self::assertTrue(isFree($at->lock()) && isFree($at->lock('late')));
    }

    /**
     * @testWith ["callbacks"]
     *           ["object"]
     */
    public function testSessionHandlerThatKeepsAGuardLosesNoUpdate($form)
    {
        self::needs(Fpm::binary() && extension_loaded('session'), 'an FPM binary, and sessions');
        [$at, $fpm, $file] = [$this->at, new Fpm(8), scratch() . '/session'];
        $script = Script::write(function () use ($at, $file, $form) {
            $handler = new class ($at->lock(), $file) implements \SessionHandlerInterface {
                private $guard;

                public function __construct(private $lock, private $file)
                {
                }

                public function open($path, $name): bool
                {
                    return true;
                }

                public function close(): bool
                {
                    return !$this->guard->release();
                }

                public function read($id): string
                {
                    $this->guard = $this->lock->acquire();
                    return (string) @file_get_contents($this->file);
                }

                public function write($id, $data): bool
                {
                    return !usleep(1000) && file_put_contents($this->file, $data);
                }

                public function destroy($id): bool
                {
                    return true;
                }

                public function gc($age): int
                {
                    return 0;
                }
            };
            $methods = ['open', 'close', 'read', 'write', 'destroy', 'gc'];
            $callbacks = array_map(fn ($name) => [$handler, $name], $methods);
            $form === 'object' ? session_set_save_handler($handler, false) : session_set_save_handler(...$callbacks);
            session_start();
            $_SESSION['count'] = ($_SESSION['count'] ?? 0) + 1;
        });
        array_map($fpm->finish(...), array_map(fn () => $fpm->start($script), range(1, 60)));
        self::assertStringEqualsFile($file, 'count|i:60;');
    }

    public function testWorkerKeepsASubSecondTimeoutAndThenGetsTheLock()
    {
        [$at, $fpm] = [$this->at, $this->fpm()];
        $holder = $this->holder(fn () => $at->lock());
        [$class, $waited] = $fpm->run(function () use ($at) {
            $start = now();
            return [get_class(thrown(fn () => $at->lock()->synchronized(fn () => 1, 0.2))), now() - $start];
        });
        self::assertSame(TimeoutException::class, $class);
        self::assertEqualsWithDelta(0.6, $waited, 0.4);
        self::release($holder);
        self::assertSame(1, $at->lock()->synchronized(fn () => 1, 5));
        self::assertSame(2, $fpm->run(fn () => $at->lock()->synchronized(fn () => 2, 5)));
    }
}
