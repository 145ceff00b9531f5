<?php

namespace BatonTests\Contract;

/** The ways for a script to end inside a callback. */
final class Ending
{
    public static function by($name)
    {
        switch ($name) {
            case 'exit':
                exit('exited');
            case 'uncaught exception':
                throw new \Exception('uncaught');
            case 'E_USER_ERROR':
                return @trigger_error('fatal', E_USER_ERROR);
            case 'compile error':
                return eval('function strlen() {}');
            case 'memory limit':
                for (ini_set('memory_limit', '16M'); true;) {
                    $hoard[] = str_repeat('x', 1 << 20);
                }
                // no break
            case 'time limit':
                for (set_time_limit(1); true;) {
                    continue;
                }
        }
    }
}
