<?php

namespace BatonTests\Support;

/** The child's side of TestCase::contender(). */
final class Holder
{
    public static function run(\Baton\Lock $lock)
    {
        $thrown = thrown(fn () => $lock->synchronized(function () {
            say('in');
            hear();
        }));
        say($thrown ? get_class($thrown) . ': ' . $thrown->getMessage() : 'out');
        hear();
    }
}
