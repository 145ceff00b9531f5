<?php

namespace BatonTests\Host;

use Baton\FlockMutex;
use Baton\LockLostException;
use Baton\UnavailableException;
use BatonTests\Support\Process;
use BatonTests\Support\TestCase;

use function Baton\all;
use function BatonTests\Support\entries;
use function BatonTests\Support\hear;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** FlockMutex beside other programs, streams and cleaners. */
final class FileTest extends TestCase
{
    private $path;

    protected function setUp(): void
    {
        $this->path = scratch() . '/a.lock';
    }

    private function flockCommandGetsIt()
    {
        return ( new Process(['flock', '-n', $this->path, 'true']) )->wait() === 0;
    }

    public function testExcludesPhpsFlockAndTheFlockCommand()
    {
        [$lock, $stream] = [new FlockMutex($this->path), fopen($this->path, 'c')];
        $lock->synchronized(fn () => self::assertFalse(
            flock($stream, LOCK_SH | LOCK_NB) || $this->flockCommandGetsIt(),
        ));
        self::assertTrue($this->flockCommandGetsIt() && flock($stream, LOCK_SH));
        self::assertSame([false, true], [isFree($lock), isFree($lock->shared())]);
        self::assertFalse(isFree(new FlockMutex($stream)));
    }

    public function testAnySpellingOfAFileIsOneLock()
    {
        file_put_contents($this->path, 'kept');
        symlink($this->path, "$this->path.symbolic");
        link($this->path, "$this->path.hard");
        $guard = ( new FlockMutex($this->path) )->acquire();
        $spellings = ["$this->path.symbolic", "$this->path.hard", "file://$this->path", new \SplFileInfo($this->path)];
        foreach ([...$spellings, fopen($this->path, 'r')] as $file) {
            self::assertFalse(isFree(new FlockMutex($file)));
            self::assertSame(1, ( new FlockMutex($file) )->synchronized(fn () => 1, 0));
        }
        self::assertStringEqualsFile($this->path, 'kept');
        self::assertSame(1, ( new FlockMutex(fopen(__FILE__, 'r')) )->synchronized(fn () => 1));
    }

    public function testRelativePathIsFixedAtConstruction()
    {
        $path = $this->path;
        $this->holder(function () use ($path) {
            chdir(dirname($path));
            return [new FlockMutex(basename($path)), chdir('/')][0];
        });
        self::assertFalse($this->flockCommandGetsIt());
    }

    public function testStreamIsFlushedBeforeTheReleaseAndMayBeClosedWithin()
    {
        $stream = fopen($this->path, 'w');
        stream_filter_append($stream, 'convert.base64-encode');
        $lock = new FlockMutex($stream);
        thrown(fn () => $lock->synchronized(fn () => fwrite($stream, 'a') && throw new \Exception()));
        self::assertStringEqualsFile($this->path, 'YQ==');
        self::assertFalse($lock->synchronized(fn () => fclose($stream) && $this->flockCommandGetsIt()));
        self::assertTrue($this->flockCommandGetsIt());
        self::assertRefuses(\TypeError::class, 'not a valid stream', $lock);
    }

    public function testGuardThatAnExitFreesHoldsUntilItsStreamIsFlushed()
    {
        $path = $this->path;
        $child = $this->spawn(function () use ($path) {
            register_shutdown_function(fn () => say() ?? hear());
            stream_filter_append($GLOBALS['stream'] = fopen($path, 'w'), 'convert.base64-encode');
            $guard = (new FlockMutex($GLOBALS['stream']))->acquire();
            exit((int) !fwrite($GLOBALS['stream'], 'a'));
        });
        $child->next();
        self::assertFalse($this->flockCommandGetsIt());
        self::assertSame([0, 'YQ=='], [$child->tell()->wait(), file_get_contents($path)]);
    }

    public function testBadFileIsRefusedWithItsCause()
    {
        fclose($closed = fopen($this->path, 'c'));
        self::assertThrows(\TypeError::class, 'not a valid stream', fn () => new FlockMutex($closed));
        self::assertThrows(\TypeError::class, 'int given', fn () => new FlockMutex(3));
        foreach (['', "a\0b", 'php://memory', fopen('php://memory', 'r')] as $file) {
            self::assertThrows(\ValueError::class, '($file)', fn () => new FlockMutex($file));
        }
        posix_mkfifo("$this->path.fifo", 0600);
        symlink("$this->path.none", "$this->path.link");
        $causes = ['.no/a' => 'directory does not exist', '.fifo' => 'regular file', '.link' => 'link to nothing'];
        foreach ($causes as $suffix => $cause) {
            self::assertRefuses(UnavailableException::class, $cause, new FlockMutex($this->path . $suffix));
        }
        self::assertThrows(
            \LogicException::class,
            'no fence',
            fn () => (new FlockMutex($this->path))->synchronized(fn ($guard) => $guard->fence()),
        );
    }

    public function testObeysOpenBasedir()
    {
        $path = $this->path;
        $child = $this->spawn(
            fn () => ini_set('open_basedir', '/nowhere') . say(thrown(fn () => new FlockMutex($path))->getMessage()),
        );
        self::assertStringContainsString('open_basedir', $child->next());
    }

    /**
     * @testWith ["ENOLCK", "No locks"]
     *           ["EBADF", "Bad file"]
     */
    public function testFailingFlockIsAnErrorAndTheCodeDoesNotRun($errno, $text)
    {
        $path = $this->path;
        $faulty = ['strace', '-o', '/dev/null', '-e', 'trace=flock', '-e', "inject=flock:error=$errno"];
        $child = $this->contender(fn () => new FlockMutex($path), [], $faulty);
        self::assertMatchesRegularExpression("/UnavailableException.*$text/", $child->next());
    }

    public function testTimedWaitSleepsInTheKernelAndLeavesOneThread()
    {
        $path = $this->path;
        $guard = ( new FlockMutex($path) )->acquire();
        $child = $this->spawn(function () use ($path) {
            for ($i = 0; $i < 50; $i++) {
                thrown(fn () => ( new FlockMutex($path) )->synchronized('time', 0.002));
            }
            say(entries('/proc/self/task'));
            say(until(fn () => entries('/proc/self/task') === 1));
            hear();
        });
        self::assertSame(2, $child->next());
        self::assertMatchesRegularExpression("/-> FLOCK.* $child->pid /", file_get_contents('/proc/locks'));
        $guard->release();
        self::assertTrue($child->next() && $this->flockCommandGetsIt());
    }

    /**
     * @testWith [true]
     *           [false]
     */
    public function testCountIsExactThoughTheFileIsDeletedAfterEachUse($inside)
    {
        $path = $this->path;
        $this->race(32, function () use ($path, $inside) {
            for ($lock = new FlockMutex($path), $i = 0; $i < 20; $i++) {
                $lock->synchronized(fn () => increment("$path.count", 50) ?? $inside && @unlink($path));
                $inside || @unlink($path);
            }
        });
        self::assertStringEqualsFile("$path.count", '640');
    }

    public function testAllSurvivesFilesThatAreDeletedAfterEachUse()
    {
        $path = $this->path;
        $this->race(4, function () use ($path) {
            for ($both = all(new FlockMutex("$path.1"), new FlockMutex("$path.2")), $i = 0; $i < 100; $i++) {
                $both->synchronized(
                    fn () => (
                        unlink("$path.1")
                        && unlink("$path.2")
                        && $both->synchronized(fn () => increment("$path.count"))
                    ),
                    10,
                );
            }
        });
        self::assertStringEqualsFile("$path.count", '400');
    }

    public function testNewcomerWaitsForTheHolderOfADeletedFile()
    {
        $path = $this->path;
        $holder = $this->holder(fn () => new FlockMutex($path));
        unlink($path);
        $waiter = $this->contender(fn () => new FlockMutex($path));
        self::assertTrue($waiter->isSilent(0.2));
        self::release($holder);
        self::assertSame('in', $waiter->next());
    }

    public function testWaiterFollowsAFileThatIsReplaced()
    {
        $path = $this->path;
        flock($old = fopen($path, 'ce'), LOCK_EX);
        $waiter = $this->waiter(new FlockMutex($path), fn () => new FlockMutex($path));
        unlink($path);
        self::assertSame('in', $waiter->next());
        self::assertFalse($this->flockCommandGetsIt());
    }

    public function testHolderLearnsThatAnotherProgramCouldEnter()
    {
        $lose = fn ($file) => self::assertThrows(
            LockLostException::class,
            'deleted or replaced',
            fn () => (new FlockMutex($file))
                ->synchronized(fn () => unlink($this->path) && $this->flockCommandGetsIt()),
        );
        self::assertTrue($lose($this->path)->getResult());
        self::assertTrue($lose($stream = fopen($this->path, 'r'))->getResult());
        self::assertRefuses(UnavailableException::class, 'was deleted', new FlockMutex($stream));
    }

    public function testFilesThatComeAndGoLeaveNoDescriptors()
    {
        $before = entries('/proc/self/fd');
        for ($locks = [], $i = 0; $i < 100000; $i++) {
            ( $locks[$i % 2000] = new FlockMutex($path = getenv('BATON_SHM') . "/$i.lock") )->synchronized(
                fn () => unlink($path),
            );
        }
        array_map(fn ($lock) => $lock->synchronized('time'), $locks);
        self::assertLessThanOrEqual($before + 16, entries('/proc/self/fd'));
        unset($locks);
        self::assertLessThanOrEqual($before, entries('/proc/self/fd'));
    }
}
