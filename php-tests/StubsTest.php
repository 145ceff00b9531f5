<?php

namespace BatonTests;

use BatonTests\Support\TestCase;

final class StubsTest extends TestCase
{
    /** Each public name under $namespace, as a signature. */
    private static function describe($namespace, array $classes, array $functions)
    {
        $signature = fn ($function) => sprintf(
            '%s(%s): %s',
            $function->name,
            implode(', ', array_map(
                fn ($it) => (
                    $it->getType()
                    . ( $it->isVariadic() ? ' ...$' : ' $' )
                    . $it->name
                    . ( $it->isDefaultValueAvailable() ? ' = ' . var_export($it->getDefaultValue(), true) : '' )
                ),
                $function->getParameters(),
            )),
            $function->getReturnType(),
        );
        $lines = array_map(fn ($name) => $signature(new \ReflectionFunction($name)), $functions);
        foreach (array_map(fn ($name) => new \ReflectionClass($name), $classes) as $class) {
            $kind = $class->isInterface() ? 'interface' : ( $class->isFinal() ? 'final' : 'class' );
            $lines[] =
                "$class->name $kind "
                . get_parent_class($class->name)
                . (int) $class->implementsInterface("$namespace\\Lock");
            foreach (array_filter($class->getMethods(), fn ($it) => $it->class === $class->name) as $method) {
                $modifiers = implode(' ', \Reflection::getModifierNames($method->getModifiers()));
                $lines[] = "$class->name $modifiers " . $signature($method);
            }
            foreach ($class->getProperties(\ReflectionProperty::IS_PUBLIC) as $property) {
                $lines[] = "$class->name \$$property->name";
            }
        }
        $lines = str_replace("$namespace\\", '', $lines);
        sort($lines);
        return $lines;
    }

    public function testStubsMatchTheExtension()
    {
        foreach (glob(__DIR__ . '/../stubs/*.php') as $file) {
            $sources[basename($file, '.php')] = str_replace(
                'namespace Baton;',
                'namespace Stub;',
                substr(file_get_contents($file), 5),
            );
        }
        spl_autoload_register(fn ($class) => str_starts_with($class, 'Stub\\') && eval($sources[substr($class, 5)]));
        eval($sources['functions']);
        $classes = array_map(fn ($name) => "Stub\\$name", array_diff(array_keys($sources), ['functions']));
        $extension = new \ReflectionExtension('baton');
        self::assertSame(
            self::describe('Baton', $extension->getClassNames(), array_keys($extension->getFunctions())),
            self::describe('Stub', $classes, preg_grep('/^stub\\\\/', get_defined_functions()['user'])),
        );
    }
}
