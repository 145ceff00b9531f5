<?php

namespace BatonTests;

use Baton\FlockMutex;
use BatonTests\Bridges\Support\App;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\TestCase;

use function BatonTests\Support\hear;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;

/** The flock driver without the extension, alone and beside a process that has it. */
final class PlainPhpTest extends TestCase
{
    private static function withoutBaton()
    {
        return array_slice(App::phpWithoutBaton(), 0, -1);
    }

    public function testKeepsTheContract()
    {
        $php = [...App::phpWithoutBaton(), '-d', 'include_path=/usr/share/php'];
        $suite = new Process([...$php, __DIR__ . '/run.php', __DIR__ . '/Contract/InPlainPhp.php'], quiet: true);
        self::assertSame(0, $suite->wait(300), $suite->log());
        self::assertMatchesRegularExpression('/Assertions: \d{3}/', $suite->log());
    }

    /**
     * @testWith [true, true]
     *           [true, false]
     *           [false, true]
     *           [false, false]
     */
    public function testEveryPairOfClaimsConflictsAsInTheTable($holderIsPlain, $otherIsPlain)
    {
        $claims = [];
        foreach (['a', 'a:1', 'a:1:x', 'a:2', $long = str_repeat('é/', 90), "$long:\0"] as $name) {
            foreach ([[1], [2], [3], [1, 'shared'], [1, 'wide'], [1, 'shared', 'wide']] as $mode) {
                $claims[] = [$name, ...$mode];
            }
        }
        $party = function (Place $at, $isPlain) use ($claims) {
            return $this->spawn(
                function () use ($at, $claims) {
                    $make = fn ($name, $permits, ...$changes)
                        => array_reduce($changes, fn ($lock, $to) => $lock->$to(), $at->lock($name, permits: $permits));
                    for ($locks = array_map(fn ($claim) => $make(...$claim), $claims); true;) {
                        [$number, $guard] = [hear(), null];
                        $guard = is_int($number) ? $locks[$number]->acquire(0) : null;
                        say($guard ? extension_loaded('baton') : array_map(isFree(...), $locks));
                    }
                },
                wrapper: $isPlain ? self::withoutBaton() : [],
            );
        };
        [$files, $table] = [new Place('directory'), new Place('mutex')];
        [$holder, $other] = [$party($files, $holderIsPlain), $party($files, $otherIsPlain)];
        [$tableHolder, $tableOther] = [$party($table, false), $party($table, false)];
        foreach ($claims as $number => $claim) {
            self::assertSame(!$holderIsPlain, $holder->tell($number)->next());
            $tableHolder->tell($number)->next();
            self::assertSame($tableOther->tell()->next(), $other->tell()->next(), json_encode($claim));
        }
    }

    public function testMixedCrowdKeepsEveryModeApart()
    {
        $at = new Place('directory');
        $work = function () use ($at) {
            for (say(), hear(), $faults = $round = 0; $round < 150; $round++) {
                $mode = ['alone', 'wide', 'reader', 'permit'][$round % 3 ? rand(0, 3) : 0];
                $guard = match ($mode) {
                    'alone' => $at->lock('a:1')->acquire(),
                    'wide' => $at->lock('a')->wide()->acquire(),
                    'reader' => $at->lock('a')->wide()->shared()->acquire(),
                    'permit' => $at->lock('a:1', permits: 2)->acquire(),
                };
                touch($mark = $at->file("in-$mode-" . getmypid()));
                $round % 3 ? usleep(100) : increment($at->file('count'), 100);
                $alike = count(glob($at->file("in-$mode-*")));
                $others = array_filter(glob($at->file('in-*')), fn ($it) => !str_contains($it, "in-$mode-"));
                $faults += (int) ($others || $alike > (['reader' => 6, 'permit' => 2][$mode] ?? 1));
                unlink($mark);
                $guard->release();
            }
            say($faults);
        };
        $crowd = array_map(fn ($it) => $this->spawn($work, wrapper: $it % 2 ? self::withoutBaton() : []), range(1, 6));
        array_map(fn ($worker) => $worker->next(), $crowd);
        array_map(fn ($worker) => $worker->tell(), $crowd);
        self::assertSame(array_fill(0, 6, 0), array_map(fn ($worker) => $worker->next(), $crowd));
        self::assertStringEqualsFile($at->file('count'), '300');
    }

    public function testNamesHaveTheFilesOfTheReleasedDriver()
    {
        $at = new Place('directory');
        $long = str_repeat(':', 81);
        $files = ['goods:1 ~é' => 'goods%3A1%20~%C3%A9', $long => str_repeat('%3A', 33) . '%=' . hash('sha256', $long)];
        foreach ($files as $name => $file) {
            $old = new FlockMutex($at->file("$file.lock"));
            self::assertFalse($at->lock($name)->synchronized(fn () => isFree($old->shared())));
            self::assertSame([true, false], $old->shared()->synchronized(
                fn () => [isFree($at->lock($name)->shared()), isFree($at->lock($name))],
            ));
        }
    }
}
